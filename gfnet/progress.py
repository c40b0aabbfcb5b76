"""Logs and progress bars, both on standard error."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("gfnet")


def progress(description: str, total: int, unit: str) -> "tqdm[Any]":
    """A bar that shows along with the log's INFO level, and redraws rarely in a log file."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not log.isEnabledFor(logging.INFO),
        leave=not terminal,
        mininterval=0.1 if terminal else 30,
        maxinterval=60,
        delay=0.5 if terminal else 10,
        dynamic_ncols=terminal,
    )

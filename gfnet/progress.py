"""Logs and progress bars, both on standard error."""

import io
import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger("gfnet")


class _LoggedBar(tqdm):
    """Where there is no terminal to redraw, the bar is a line in the log now and then."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            log.info("%s", self)


def progress(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A bar that shows along with the log's INFO level."""
    options: dict[str, Any] = {"desc": description, "total": total, "unit": unit, "initial": done, "leave": False}
    options["disable"] = not log.isEnabledFor(logging.INFO)
    if sys.stderr.isatty():
        return tqdm(**options, dynamic_ncols=True)
    return _LoggedBar(**options, file=io.StringIO(), ascii=True, delay=10, mininterval=30, miniters=1)

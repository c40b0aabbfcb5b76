"""Logs and progress bars, both on standard error."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("gfnet")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def showing_logs(shown: bool, level: int = logging.INFO) -> Iterator[None]:
    """Otherwise the log is left to the caller's own set-up."""
    before = log.handlers, log.propagate, log.level
    if shown:
        log.handlers, log.propagate = [_AboveBars()], False
        log.setLevel(level)
    try:
        yield
    finally:
        log.handlers, log.propagate = before[:2]
        log.setLevel(before[2])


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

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
    """Writes a log line without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def showing_logs(shown: bool, level: int = logging.INFO) -> Iterator[None]:
    """Sends gfnet's log to standard error within the `with` statement, and restores its set-up afterwards.

    Args:
        shown: If false, the log is left to the caller's own set-up.
        level: The lowest level to show.
    """
    old_handlers = log.handlers
    old_propagate = log.propagate
    old_level = log.level
    if shown:
        log.handlers = [_AboveBars()]
        log.propagate = False
        log.setLevel(level)
    try:
        yield
    finally:
        log.handlers = old_handlers
        log.propagate = old_propagate
        log.setLevel(old_level)


class _LoggedBar(tqdm):
    """Where there is no terminal to redraw, the bar is a line in the log now and then."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            log.info("%s", self)


def progress(description: str, total: int, unit: str, done: int = 0) -> tqdm:
    """A progress bar, which shows only if the log's INFO level does.

    Args:
        description: Stands before the bar.
        total: The number of units of work.
        unit: What one of them is called.
        done: How many are done already, as when a run resumes.

    Example:
        >>> with progress("encoding", 100, "text") as bar:
        ...     bar.update(100)
    """
    options: dict[str, Any] = {
        "desc": description,
        "total": total,
        "unit": unit,
        "initial": done,
        "leave": False,
        "disable": not log.isEnabledFor(logging.INFO),
    }
    if sys.stderr.isatty():
        return tqdm(**options, dynamic_ncols=True)
    return _LoggedBar(**options, file=io.StringIO(), ascii=True, delay=10, mininterval=30, miniters=1)

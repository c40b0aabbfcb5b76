"""Writing files so that a crash leaves either the old state or the new one.

Write the new files under names that nobody reads yet, flush them, and only then `Path.replace` the one file that
names them.
"""

import os
from pathlib import Path


def flush_to_disk(*paths: Path) -> None:
    """Returns once the contents of these files would survive a loss of power."""
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())

"""The one file in a gzip or zip archive, unless it would not fit in memory."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from gfnet.errors import GfnetError

MEMORY_PER_BYTE = 4  # reading a file holds its bytes, its text and its cells, and then some
GREATEST_GZIP_RATIO = 1032
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
NOTES = ("readme", "license", "licence")
NAMES_LISTED = 5


def largest_readable() -> int:
    """The size in bytes past which a file cannot be read into this process's memory."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(CGROUP_MEMORY_LIMIT.read_text()))
    with suppress(AttributeError):  # only Linux and FreeBSD tell this
        soft_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        limits.append(soft_limit)
    memory = min(limit for limit in limits if limit > 0)
    return memory // MEMORY_PER_BYTE


def gunzip(source: str, data: bytes) -> bytes:
    """The content of a gzip file.

    Args:
        source: Names the file in an error.
        data: The file's bytes.
    """
    limit = largest_readable()
    try:
        if _expands_past(data, limit):
            raise _too_large(source, limit)
        return gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GfnetError(f"{source} is not a whole gzip file: {error}") from error


def unzip(source: str, data: bytes, table_suffixes: Collection[str]) -> tuple[str, bytes]:
    """The name and the content of the one table in a zip file.

    Args:
        source: Names the file in an error.
        data: The file's bytes.
        table_suffixes: These mark a table. If no file has one, one other file that is no readme will do.
    """
    limit = largest_readable()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            table = _only_table(source, archive, table_suffixes)
            if table.file_size > limit:
                raise _too_large(source, limit)
            return table.filename, archive.read(table)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last is for a password
        raise GfnetError(f"{source} is not a readable zip file: {error}") from error


def _expands_past(data: bytes, limit: int) -> bool:
    """A gzip file does not record its size, so one that could be too large is measured without being kept."""
    if GREATEST_GZIP_RATIO * len(data) <= limit:
        return False
    with gzip.open(io.BytesIO(data)) as file:
        while file.read(2**20):
            if file.tell() > limit:
                return True
    return False


def _too_large(source: str, limit: int) -> GfnetError:
    return GfnetError(f"{source} expands past {limit / 2**30:.1f} GB, which is too much to read into memory here")


def _only_table(source: str, archive: zipfile.ZipFile, table_suffixes: Collection[str]) -> zipfile.ZipInfo:
    files = []
    tables = []
    for entry in archive.infolist():
        path = PurePosixPath(entry.filename.lower())
        if entry.is_dir() or _is_clutter(path):
            continue
        files.append(entry)
        if path.suffix in table_suffixes:
            tables.append(entry)
    candidates = tables or files
    if len(candidates) != 1:
        names = [repr(entry.filename) for entry in candidates[:NAMES_LISTED]]
        listed = ", ".join(names) or "nothing"
        raise GfnetError(f"{source} must hold one table, and holds {listed}; unpack it and name what to read")
    return candidates[0]


def _is_clutter(path: PurePosixPath) -> bool:
    return path.name.startswith(".") or path.stem in NOTES or "__macosx" in path.parts

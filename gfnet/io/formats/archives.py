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
CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")
NOTES = ("readme", "license", "licence")


def largest_readable() -> int:
    """The size in bytes past which a file cannot be read into this process's memory."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(CONTAINERS_LIMIT.read_text()))
    with suppress(AttributeError):  # only Linux and FreeBSD tell this
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0) // MEMORY_PER_BYTE


def _too_large(source: str, limit: int) -> GfnetError:
    return GfnetError(f"{source} expands past {limit / 2**30:.1f} GB, which is too much to read into memory here")


def gunzip(source: str, data: bytes) -> bytes:
    """A gzip file does not record its size, so one that could be too large is first measured without being kept."""
    limit = largest_readable()
    try:
        if GREATEST_GZIP_RATIO * len(data) > limit:
            with gzip.open(io.BytesIO(data)) as file:
                while file.read(2**20):
                    if file.tell() > limit:
                        raise _too_large(source, limit)
        return gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GfnetError(f"{source} is not a whole gzip file: {error}") from error


def unzip(source: str, data: bytes, table_suffixes: Collection[str]) -> tuple[str, bytes]:
    """The name and the bytes of the one table. Without any, one other file that is no readme will do."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = [file for file in archive.infolist() if not file.is_dir() and not _is_clutter(file.filename)]
            tables = [file for file in files if PurePosixPath(file.filename).suffix.lower() in table_suffixes] or files
            if len(tables) != 1:
                names = ", ".join(repr(file.filename) for file in tables[:5]) or "nothing"
                raise GfnetError(f"{source} must hold one table, and holds {names}; unpack it and name what to read")
            if tables[0].file_size > (limit := largest_readable()):
                raise _too_large(source, limit)
            return tables[0].filename, archive.read(tables[0])
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:  # the last is for a password
        raise GfnetError(f"{source} is not a readable zip file: {error}") from error


def _is_clutter(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.name.startswith(".") or path.stem in NOTES or "__macosx" in path.parts

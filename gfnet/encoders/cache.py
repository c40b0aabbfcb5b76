"""Keeps frozen encoders' sentence sums on disk, keyed by what they were computed from."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import numpy as np
import xxhash

from gfnet.caching import cache_folder, folder_of_this_machine
from gfnet.data.ragged import Ragged
from gfnet.encoders.encoder import Encoder
from gfnet.encoders.windows import Windows
from gfnet.errors import GfnetError
from gfnet.progress import log

DEFAULT_GB = 10
SUFFIX = ".2.sqlite"  # versions whose entries have another layout must not share a file
FILES = "?" * 32 + "*.sqlite"  # of any version, each named by a fingerprint
CHECKSUM_BYTES = 8
SECONDS_FOR_A_LOCK = 60
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def fingerprint(encoder: Encoder, arithmetic: str) -> str:
    """A hash of the weights, the architecture and the arithmetic. A name or a path is no part of it."""
    settings = dict(encoder.settings)
    for incidental in ("_name_or_path", "architectures", "transformers_version", "dtype"):
        settings.pop(incidental, None)
    return hash_weights(encoder, json.dumps([settings, arithmetic], sort_keys=True, default=str))


def hash_weights(encoder: Encoder, preamble: str = "") -> str:
    """Without a preamble, this is the same on any device and under any version of transformers."""
    digest = xxhash.xxh3_128(preamble.encode())
    for weight in encoder.weights():
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def content_keys(windows: Windows) -> list[bytes]:
    """A hash of each document's tokens and sentences. They reflect the text, the tokenizer and the window alike."""
    tokens = Ragged(windows.tokens.values, windows.tokens.offsets[windows.documents.offsets])
    return [
        xxhash.xxh3_128_digest(tokens[row].tobytes() + windows.sentences[row].tobytes(), seed=count)
        for row, count in enumerate(windows.documents.lengths.tolist())
    ]


def size_limit() -> int:
    """In bytes, for the files of all encoders together."""
    gigabytes = os.environ.get("GFNET_CACHE_GB") or DEFAULT_GB
    try:
        return int(float(gigabytes) * 2**30)
    except (ValueError, OverflowError) as error:
        raise GfnetError(f"GFNET_CACHE_GB must be a number, not {gigabytes!r}") from error


def _with_checksum(key: bytes, vectors: bytes) -> bytes:
    return vectors + xxhash.xxh3_64_digest(key + vectors)


@cache
def _warn_once(path: Path, fault: str) -> None:
    log.warning("going on without the vector cache %s (%s); GFNET_CACHE can name another folder", path, fault)


class VectorCache:
    """One SQLite file an encoder, which the processes of one machine can share. It holds no text.

    A cache that fails only costs time: what it cannot give is computed, and what it cannot take is dropped.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.path = folder_of_this_machine() / f"{fingerprint(encoder, encoder.arithmetic)}{SUFFIX}"
        self.limit = size_limit()
        self._takes_more = True

    def fill(self, keys: list[bytes], vectors: Ragged) -> np.ndarray:
        """Copies each document's stored vectors into its row, and returns the rows that have none."""
        missing = np.ones(len(keys), bool)
        try:
            with closing(self._connect()) as database:
                for row, key in enumerate(keys):
                    query = database.execute("SELECT CAST(vector AS BLOB) FROM vectors WHERE key = ?", (key,))
                    stored = (query.fetchone() or [b""])[0] or b""
                    values = stored[:-CHECKSUM_BYTES]
                    if len(values) == vectors[row].nbytes and stored == _with_checksum(key, values):
                        vectors[row].ravel()[:] = np.frombuffer(values, np.float32)
                        missing[row] = False
            with suppress(OSError):
                os.utime(self.path)  # the file that was used longest ago is the first to go
        except (OSError, sqlite3.Error) as error:
            self._meet(error)
        return np.flatnonzero(missing)

    def store(self, keys: list[bytes], vectors: Ragged) -> None:
        if not self._takes_more:
            return
        rows = [(key, _with_checksum(key, vectors[row].tobytes())) for row, key in enumerate(keys)]
        try:
            with closing(self._connect()) as database, database:
                if self._make_room(database, vectors.values.nbytes):
                    database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)
        except (OSError, sqlite3.Error) as error:
            self._meet(error)

    def _connect(self) -> sqlite3.Connection:
        for folder in (cache_folder(), self.path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self.path, timeout=SECONDS_FOR_A_LOCK)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _make_room(self, database: sqlite3.Connection, size: int) -> bool:
        """Deletes other encoders' files and then this one's oldest rows, until `size` bytes fit. Tells if they do."""
        size += size // 2  # SQLite leaves some of each page empty
        if size > self.limit:
            return False
        others = sorted(self._other_files(), key=lambda file: -file[1].st_mtime)
        while _used_bytes(database) + size + sum(stat.st_size for _, stat in others) > self.limit:
            if others:
                others.pop()[0].unlink(missing_ok=True)
                continue
            oldest = "SELECT rowid FROM vectors ORDER BY rowid LIMIT 64"
            if not database.execute(f"DELETE FROM vectors WHERE rowid IN ({oldest})").rowcount:
                return False
        return True

    def _other_files(self) -> Iterator[tuple[Path, os.stat_result]]:
        for path in set(self.path.parent.glob(FILES)) - {self.path}:
            with suppress(FileNotFoundError):  # another process has just made room too
                yield path, path.stat()

    def _meet(self, error: Exception) -> None:
        """A damaged file is deleted, to be filled afresh. After any other fault this pass stores nothing more."""
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED:
            with suppress(OSError):
                self.path.unlink()
                log.warning("the vector cache %s was damaged, and starts afresh", self.path)
                return
        self._takes_more = False
        _warn_once(self.path.parent, str(error))


def _used_bytes(database: sqlite3.Connection) -> int:
    """Pages that deleted rows have left free are used again before the file grows."""
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size

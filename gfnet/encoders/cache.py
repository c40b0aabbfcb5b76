"""Keeps frozen encoders' sentence sums on disk, keyed by what they were computed from."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np
import xxhash

from gfnet.caching import cache_folder, folder_of_this_machine
from gfnet.encoders.encoder import Encoder
from gfnet.encoders.windows import Windows
from gfnet.errors import GfnetError
from gfnet.ragged import Ragged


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


class VectorCache:
    """One SQLite file an encoder, which the processes of one machine can share. It holds no text."""

    def __init__(self, encoder: Encoder) -> None:
        self.path = folder_of_this_machine() / f"{fingerprint(encoder, encoder.arithmetic)}.sqlite"

    def fill(self, keys: list[bytes], vectors: Ragged) -> np.ndarray:
        """Copies each document's stored vectors into its row, and returns the rows that have none."""
        missing = []
        with self._open() as database:
            for row, key in enumerate(keys):
                if found := database.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone():
                    vectors[row].ravel()[:] = np.frombuffer(found[0], np.float32)
                else:
                    missing.append(row)
        return np.array(missing, np.int64)

    def store(self, keys: list[bytes], vectors: Ragged) -> None:
        with self._open() as database:
            rows = ((key, vectors[row].tobytes()) for row, key in enumerate(keys))
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            for folder in (cache_folder(), self.path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=600)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise GfnetError(
                f"cannot use the vector cache {self.path} ({error}); delete it or point GFNET_CACHE elsewhere"
            ) from error

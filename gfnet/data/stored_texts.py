"""Texts that lie in mapped files, and are Python strings only while they are in use."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self, overload

import numpy as np
import xxhash

from gfnet.data.ragged import Ragged, offsets_of
from gfnet.data.store import Store

TEXTS_AT_ONCE = 1024


def to_utf8(texts: Sequence[str]) -> Ragged:
    """A row of bytes for each text."""
    return Ragged.of_bytes([text.encode() for text in texts])


def from_utf8(utf8: Ragged, rows: np.ndarray) -> list[str]:
    """The texts in those rows of bytes."""
    data = utf8.values.data
    starts = utf8.offsets[rows].tolist()
    ends = utf8.offsets[rows + 1].tolist()
    return [str(data[start:end], "utf-8") for start, end in zip(starts, ends, strict=True)]


def text_keys(texts: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each text, as [texts], which case and spacing do not change. Saved models depend on it."""
    if isinstance(texts, StoredTexts):
        return texts.keys
    return np.fromiter(map(_text_key, texts), np.uint64, len(texts))


def _text_key(text: str) -> int:
    words = text.casefold().split()
    return xxhash.xxh3_64_intdigest(" ".join(words).encode())


@dataclass(frozen=True, eq=False)
class StoredTexts(Sequence[str]):
    """A sequence of texts. `take` and `+` copy none of them, and a slice is a list.

    Attributes:
        files: Each has a row of UTF-8 for each of its texts.
        rows: [texts]: where each text lies, with the files' rows counted end to end.
        keys: [texts]: their `text_keys`.

    Example:
        >>> texts = StoredTexts.write([["good", "bad"], ["dull"]], Store())
        >>> list(texts.take(np.array([2, 0])))
        ['dull', 'good']
    """

    files: tuple[Ragged, ...]
    rows: np.ndarray
    keys: np.ndarray

    @classmethod
    def write(cls, chunks: Iterable[Sequence[str]], store: Store) -> Self:
        """The texts in the chunks of every rank, in order. All ranks call this together, and some may have no chunk."""

        def pieces() -> Iterator[tuple[np.ndarray, ...]]:
            yield _columns_of([])
            yield from map(_columns_of, chunks)

        data, lengths, keys = store.join(pieces())
        return cls((store.ragged(data, lengths),), np.arange(len(keys)), keys)

    @classmethod
    def of(cls, texts: Sequence[str]) -> "StoredTexts":
        """The texts in this form. Any that are not yet stored stay in memory."""
        if isinstance(texts, StoredTexts):
            return texts
        return cls((to_utf8(texts),), np.arange(len(texts)), text_keys(texts))

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> str: ...

    @overload
    def __getitem__(self, index: slice) -> list[str]: ...

    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return self._read(self.rows[index])
        [text] = self._read(self.rows[[index]])
        return text

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), TEXTS_AT_ONCE):
            yield from self[first : first + TEXTS_AT_ONCE]

    def __add__(self, other: "StoredTexts") -> "StoredTexts":
        rows_before = sum(map(len, self.files))
        rows = np.concatenate([self.rows, rows_before + other.rows])
        return StoredTexts(self.files + other.files, rows, np.concatenate([self.keys, other.keys]))

    def take(self, rows: np.ndarray) -> "StoredTexts":
        """The texts with these indices, in this order."""
        return StoredTexts(self.files, self.rows[rows], self.keys[rows])

    def _read(self, rows: np.ndarray) -> list[str]:
        texts = np.empty(len(rows), object)
        first_rows = offsets_of([len(file) for file in self.files])
        for file, first in zip(self.files, first_rows, strict=False):
            is_here = (first <= rows) & (rows < first + len(file))
            texts[is_here] = np.array(from_utf8(file, rows[is_here] - first), object)
        return texts.tolist()


def _columns_of(texts: Sequence[str]) -> tuple[np.ndarray, ...]:
    utf8 = to_utf8(texts)
    return utf8.values, utf8.lengths, text_keys(texts)

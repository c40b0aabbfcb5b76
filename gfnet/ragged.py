"""Rows of different lengths in one flat array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import ArrayLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """Where each row starts, followed by the total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(lengths: np.ndarray) -> np.ndarray:
    """The row of each flat element."""
    return np.repeat(np.arange(len(lengths)), lengths)


def places(lengths: np.ndarray) -> np.ndarray:
    """The place of each flat element within its row."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def cut(items: np.ndarray, costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Runs of neighbouring items, at least one. A run ends with the item that takes it past the budget."""
    return np.split(items, np.flatnonzero(np.diff(offsets_of(costs)[:-1] // budget)) + 1)


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Self:
        offsets = offsets_of([len(row) for row in rows])
        return cls(np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]), offsets)

    @classmethod
    def join(cls, parts: Iterable["Ragged"]) -> Self:
        parts = [Ragged.of([]), *parts]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def spans(self, starts: np.ndarray, lengths: np.ndarray) -> "Ragged":
        """New rows, each a run of the flat values."""
        offsets = offsets_of(lengths)
        return Ragged(self.values.take(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]), 0), offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        return self.spans(starts, self.offsets[rows + 1] - starts)

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, holding only the values that `keep` marks."""
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

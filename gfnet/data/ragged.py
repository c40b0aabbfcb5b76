"""Rows of different lengths in one flat array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where each row starts, followed by the total."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.asarray(lengths, np.int64).cumsum(out=offsets[1:])
    return offsets


def owners(lengths: np.ndarray) -> np.ndarray:
    """The row of each flat element."""
    return np.repeat(np.arange(len(lengths)), lengths)


def runs_from(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Each row's consecutive numbers from its start, end to end."""
    offsets = offsets_of(lengths)
    numbers = np.arange(offsets[-1])
    numbers += np.repeat(starts - offsets[:-1], lengths)
    return numbers


def places(lengths: np.ndarray) -> np.ndarray:
    """The place of each flat element within its row."""
    return runs_from(0, lengths)


def cut(items: np.ndarray, costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Runs of neighbouring items, at least one. A run ends with the item that takes it past the budget."""
    if costs.sum() < budget:
        return [items]
    return np.split(items, np.flatnonzero(np.diff(offsets_of(costs)[:-1] // budget)) + 1)


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Iterable[int]]) -> Self:
        """Given iterators, it makes no list for a row, which would keep the garbage collector busy."""
        values, offsets = list[int](), [0]
        for row in rows:
            values.extend(row)
            offsets.append(len(values))
        return cls(np.fromiter(values, np.int32, len(values)), np.array(offsets, np.int64))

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
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: np.ndarray) -> "Ragged":
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged(self.values.take(runs_from(starts, lengths), 0), offsets_of(lengths))

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, holding only the values that `keep` marks."""
        return Ragged(self.values[keep], offsets_of(keep)[self.offsets])

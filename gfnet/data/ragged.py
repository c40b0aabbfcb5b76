"""Rows of different lengths in one flat array."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def offsets_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where each row starts, followed by the total: lengths [2, 0, 3] give [0, 2, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.asarray(lengths, np.int64).cumsum(out=offsets[1:])
    return offsets


def owners(lengths: np.ndarray) -> np.ndarray:
    """The row of each flat element: lengths [2, 0, 3] give [0, 0, 2, 2, 2]."""
    rows = np.arange(len(lengths))
    return np.repeat(rows, lengths)


def runs_from(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Each row's consecutive numbers, end to end: starts [7, 3] and lengths [2, 3] give [7, 8, 3, 4, 5]."""
    offsets = offsets_of(lengths)
    numbers = np.arange(offsets[-1])
    numbers += np.repeat(starts - offsets[:-1], lengths)
    return numbers


def positions_in_rows(lengths: np.ndarray) -> np.ndarray:
    """The position of each flat element within its row: lengths [2, 0, 3] give [0, 1, 0, 1, 2]."""
    return runs_from(0, lengths)


def cut(items: np.ndarray, costs: np.ndarray, budget: int) -> list[np.ndarray]:
    """Cuts the items into runs that cost about the budget each. There is at least one run.

    Args:
        items: [items, ...], which stay in order.
        costs: [items].
        budget: a run ends with the item that takes the running cost to the next multiple of this.
    """
    if costs.sum() < budget:
        return [items]
    cost_before = offsets_of(costs)[:-1]
    run_numbers = cost_before // budget
    starts = np.flatnonzero(np.diff(run_numbers)) + 1
    return np.split(items, starts)


@dataclass(frozen=True)
class Ragged:
    """A list of arrays of different lengths, stored as two arrays. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Attributes:
        values: [elements, ...], the rows end to end.
        offsets: int64 [rows + 1].

    Example:
        >>> words = Ragged.of([[4, 5], [], [6]])
        >>> words.take(np.array([2, 0])).values.tolist()
        [6, 4, 5]
    """

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[Iterable[int]]) -> Self:
        """From rows of integers, as int32. A row may be an iterator, which spares the garbage collector a list."""
        values: list[int] = []
        offsets = [0]
        for row in rows:
            values.extend(row)
            offsets.append(len(values))
        flat = np.fromiter(values, np.int32, len(values))
        return cls(flat, np.array(offsets, np.int64))

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> Self:
        """From strings of bytes, as uint8."""
        values = np.frombuffer(b"".join(rows), np.uint8)
        return cls(values, offsets_of([len(row) for row in rows]))

    @classmethod
    def join(cls, parts: Iterable["Ragged"]) -> Self:
        """The rows of all the parts, in order. There may be no parts."""
        parts = [Ragged.of([]), *parts]
        values = np.concatenate([part.values for part in parts])
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(values, offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        """[rows]: the number of elements in each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, rows: np.ndarray) -> "Ragged":
        """A copy of the rows with these numbers, in that order."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        elements = runs_from(starts, lengths)
        return Ragged(self.values.take(elements, axis=0), offsets_of(lengths))

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, holding only the values that `keep`, bool [elements], marks."""
        kept_before = offsets_of(keep)
        return Ragged(self.values[keep], kept_before[self.offsets])

"""The words of the training documents, which the ranks count a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numba
import numpy as np

from gfnet.corpus.words import Vocabulary
from gfnet.ragged import Ragged
from gfnet.store import Store


@numba.njit(cache=True)
def _count_documents(words: np.ndarray, offsets: np.ndarray, frequency: np.ndarray) -> None:
    latest = np.full(len(frequency), -1, np.int32)
    for document in range(len(offsets) - 1):
        for word in words[offsets[document] : offsets[document + 1]]:
            frequency[word] += latest[word] != document
            latest[word] = document


@dataclass(frozen=True)
class Blocks:
    """Iterating gives this rank's blocks."""

    vocabulary: Vocabulary  # knows every word of `rows`
    words: Ragged  # of the whole corpus
    rows: np.ndarray
    store: Store

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """All the texts, in one process."""
        return cls(*Vocabulary.learn(texts), np.arange(len(texts)), Store())

    def __iter__(self) -> Iterator[Ragged]:
        return map(self.words.take, self.own_rows)

    @cached_property
    def own_rows(self) -> list[np.ndarray]:
        return self.store.blocks(self.rows, self.words)

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many of the documents hold each word."""
        frequency = np.zeros(len(self.vocabulary), np.int64)
        for block in self:
            _count_documents(block.values, block.offsets, frequency)
        return self.store.ranks.total(frequency)

"""The words of the training documents, which the ranks count a chunk at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gfnet.data.ragged import Ragged
from gfnet.data.store import Store
from gfnet.features.words import UNKNOWN, Vocabulary
from gfnet_kernels.compiling import compiled


@compiled()
def _count_documents(words: np.ndarray, offsets: np.ndarray, frequency: np.ndarray) -> None:
    latest = np.full(len(frequency), -1, np.int32)
    for document in range(len(offsets) - 1):
        for word in words[offsets[document] : offsets[document + 1]]:
            if word != UNKNOWN and latest[word] != document:
                frequency[word] += 1
                latest[word] = document


@dataclass(frozen=True)
class ChunkedCorpus:
    """The training documents as numbered words. Iterating gives this rank's share of them, a chunk at a time."""

    vocabulary: Vocabulary  # knows every word of `rows`
    words: Ragged  # of the whole corpus
    rows: np.ndarray  # those that train
    store: Store
    repeats: np.ndarray | None = None  # for each row of the corpus, whether an earlier one has the same text

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        """All the texts, in one process."""
        return cls(*Vocabulary.learn(texts), np.arange(len(texts)), Store())

    def __iter__(self) -> Iterator[Ragged]:
        return map(self.words.take, self.local_rows)

    @cached_property
    def distinct(self) -> "ChunkedCorpus":
        """With each text once."""
        if self.repeats is None:
            return self
        is_first = ~self.repeats[self.rows]
        return replace(self, rows=self.rows[is_first], repeats=None)

    @cached_property
    def local_rows(self) -> list[np.ndarray]:
        """The rows of each of this rank's chunks."""
        return self.store.local_chunks(self.rows, self.words)

    @cached_property
    def frequency(self) -> np.ndarray:
        """How many of the documents hold each word."""
        frequency = np.zeros(len(self.vocabulary), np.int64)
        for chunk in self:
            _count_documents(chunk.values, chunk.offsets, frequency)
        return self.store.ranks.all_reduce_array(frequency)

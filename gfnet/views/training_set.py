"""What a view trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gfnet.config import Config
from gfnet.data.labels import is_labelled, strata_of
from gfnet.data.store import Store
from gfnet.data.task import Task, task_of
from gfnet.distributed import Ranks
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.documents import Documents
from gfnet.graphs.bank import Bank
from gfnet.graphs.partition import LocalPartition, partition

WordEncoder = Callable[[Sequence[str]], tuple[np.ndarray, list[int]]]  # gives vectors and the encoders' widths


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """All of the rows, or `most` of them at even steps."""
    count = min(most, len(rows))
    return rows[np.arange(count) * len(rows) // max(1, count)]


def _mean(vectors: np.ndarray, corpus: ChunkedCorpus) -> np.ndarray:
    sums = np.zeros(vectors.shape[1])
    for rows in corpus.local_rows:
        sums += vectors[rows].sum(0, dtype=np.float64)
    return (corpus.store.ranks.all_reduce_array(sums) / len(corpus.rows)).astype(np.float32)


@dataclass(frozen=True)
class TrainingSet:
    """Some rows of a corpus, labelled or not. Rows keep the corpus's numbers, so no fold copies a document.

    Attributes:
        documents: the whole corpus.
        labels: its targets.
        classes: how many there are.
        widths: of the encoders.
        corpus: the rows that train.
        partition: this rank's share of them in the corpus graph.
        bank: the vectors of that share.
        encode_words: gives the encoders' vectors of single words.
        names: of the classes.
    """

    documents: Documents
    labels: np.ndarray
    classes: int
    widths: list[int]
    corpus: ChunkedCorpus
    partition: LocalPartition
    bank: Bank
    encode_words: WordEncoder
    names: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        config: Config,
        documents: Documents,
        labels: np.ndarray,
        classes: int,
        widths: list[int],
        corpus: ChunkedCorpus,
        encode_words: WordEncoder,
        names: Sequence[str] = (),
    ) -> Self:
        """Partitions the rows that train, and fills the bank. All ranks call this together."""
        parts = config.parts or 1
        assigned = partition(corpus, strata_of(labels[corpus.rows]), parts, config.seed)
        local = LocalPartition.of(corpus, assigned, parts, config.corpus.page, config.seed)
        bank = Bank.of(documents.vectors, _mean(documents.vectors, corpus), widths, local, corpus.store)
        return cls(documents, labels, classes, widths, corpus, local, bank, encode_words, names)

    def alone(self, config: Config) -> Self:
        """The same rows in the same parts, all held by this rank, which then trains as a single process would."""
        store = Store(Ranks(self.ranks.device), self.store.folder)
        corpus = replace(self.corpus, store=store)
        assigned = self.partition.part_of[corpus.rows]
        whole = LocalPartition.of(corpus, assigned, self.partition.parts, config.corpus.page, config.seed)
        mean = self.bank.normalise.mean.numpy(force=True)
        bank = Bank.of(self.documents.vectors, mean, self.widths, whole, store)
        return replace(self, corpus=corpus, partition=whole, bank=bank)

    @property
    def store(self) -> Store:
        return self.corpus.store

    @property
    def ranks(self) -> Ranks:
        return self.store.ranks

    @property
    def task(self) -> Task:
        return task_of(self.labels)

    @cached_property
    def labelled(self) -> np.ndarray:
        """The rows that train and have a label, in rising order."""
        return self.corpus.rows[is_labelled(self.labels)[self.corpus.rows]]

    @cached_property
    def unlabelled(self) -> np.ndarray:
        """The rows that train and have no label, in rising order."""
        return self.corpus.rows[~is_labelled(self.labels)[self.corpus.rows]]

    def some_labelled(self, most: int) -> np.ndarray:
        """Up to `most` labelled rows, sorted by class, with each class's share kept."""
        by_class = np.argsort(strata_of(self.labels[self.labelled]), kind="stable")
        return evenly(self.labelled[by_class], most)

    def indicators(self, rows: np.ndarray) -> Tensor:
        """float32 [rows, classes] on the device: 1 where a labelled row has a class, and otherwise 0."""
        targets = self.labels[rows]
        columns = [self.task.has_class(targets, number) for number in range(self.classes)]
        return torch.from_numpy(np.stack(columns, axis=1, dtype=np.float32)).to(self.ranks.device)

    @cached_property
    def mean(self) -> np.ndarray:
        """Of the training documents' vectors."""
        return _mean(self.documents.vectors, self.corpus)

    def labelled_chunks(self) -> list[np.ndarray]:
        """This rank's share of the labelled rows, in chunks. The ranks' shares follow each other in order."""
        return self.store.local_chunks(self.labelled, self.documents.words)

"""What a view trains on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gfnet.config import Config
from gfnet.data.labels import is_labelled, strata_of
from gfnet.distributed import Ranks
from gfnet.features.chunks import ChunkedCorpus
from gfnet.graphs.partition import Holding, partition
from gfnet.views.documents import Documents, Shape
from gfnet.views.normalise import Normalise

WordEncoder = Callable[[Sequence[str]], tuple[Tensor, list[int]]]  # gives vectors and the encoders' widths


def _mean(vectors: Tensor, blocks: ChunkedCorpus) -> Tensor:
    sums = sum(vectors[rows].sum(0, dtype=torch.float64).numpy() for rows in blocks.own_rows)
    return torch.from_numpy(blocks.store.ranks.all_reduce_array(np.asarray(sums)) / len(blocks.rows)).float()


@dataclass(frozen=True)
class TrainingSet:
    """Some rows of a corpus, labelled or not. Rows keep the corpus's numbers, so no fold copies a document."""

    documents: Documents  # the whole corpus, on the CPU
    labels: np.ndarray  # its targets
    blocks: ChunkedCorpus  # the rows that train
    holding: Holding
    bank: Tensor  # the vectors of `holding.rows`, which tuning updates
    normalise: Normalise  # has been applied to the bank, since a step reads far more rows than it writes
    shape: Shape
    encode: WordEncoder

    @classmethod
    def of(
        cls,
        config: Config,
        documents: Documents,
        labels: np.ndarray,
        blocks: ChunkedCorpus,
        shape: Shape,
        encode: WordEncoder,
    ) -> Self:
        store, parts = blocks.store, config.parts or 1
        assigned = partition(blocks, strata_of(labels[blocks.rows]), parts, config.seed)
        holding = Holding.of(blocks, assigned, parts, config.corpus.page, config.seed)
        normalise, device = Normalise(shape.widths), store.ranks.device
        normalise.mean.copy_(_mean(documents.vectors, blocks))
        [bank] = store.own([normalise(documents.vectors[holding.rows[page]]).numpy()] for page in holding.all_pages)
        return cls(
            documents, labels, blocks, holding, torch.from_numpy(bank).to(device), normalise.to(device), shape, encode
        )

    def deposit(self, places: np.ndarray | slice, vectors: Tensor) -> None:
        self.bank[places] = self.normalise(vectors.to(self.bank))

    @property
    def ranks(self) -> Ranks:
        return self.blocks.store.ranks

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.blocks.rows[is_labelled(self.labels)[self.blocks.rows]]

    @cached_property
    def mean(self) -> Tensor:
        """Of the training documents' vectors."""
        return _mean(self.documents.vectors, self.blocks)

    def own_labelled(self) -> Iterator[np.ndarray]:
        """This rank's share of the labelled rows, in blocks."""
        return iter(self.blocks.store.blocks(self.labelled, self.documents.words))

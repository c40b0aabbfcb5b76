"""The vectors with which the training documents take part in the corpus graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.data.store import Store
from gfnet.features.normalise import EPSILON, normalise
from gfnet.graphs.partition import LocalPartition


class Normalise(nn.Module):
    """`features.normalise` on tensors, for the vectors that tuning differentiates."""

    mean: Tensor

    def __init__(self, widths: list[int], mean: np.ndarray | None = None) -> None:
        super().__init__()
        self.widths = widths
        self.register_buffer("mean", torch.zeros(sum(widths)) if mean is None else torch.tensor(mean))

    def forward(self, vectors: Tensor) -> Tensor:
        """[rows, sum of widths], centred, and with each encoder's part at unit RMS."""
        parts = (vectors - self.mean).split(self.widths, dim=1)
        return torch.cat([functional.rms_norm(part, part.shape[1:], eps=EPSILON) for part in parts], dim=1)


@dataclass(frozen=True)
class Bank:
    """The latest vector of each document of this rank's partition, on the device. Only tuning changes them.

    They are kept normalised, since a step reads far more rows than it writes.
    """

    vectors: Tensor  # [documents of the local partition, width]
    normalise: Normalise

    @classmethod
    def of(
        cls, vectors: np.ndarray, mean: np.ndarray, widths: list[int], partition: LocalPartition, store: Store
    ) -> Self:
        """Takes this rank's rows from the `vectors` of the whole corpus, and centres them on the `mean`."""
        pieces = ([normalise(vectors[partition.rows[shard]], mean, widths)] for shard in partition.all_shards)
        [stored] = store.local(pieces)
        device = store.ranks.device
        return cls(torch.from_numpy(stored).to(device), Normalise(widths, mean).to(device))

    def update(self, positions: Tensor | np.ndarray | slice, vectors: Tensor) -> None:
        """Replaces the documents at those positions of the local partition by their encoders' newer vectors."""
        self.vectors[positions] = self.normalise(vectors.to(self.vectors))

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # the copy of a view that DeepSpeed shards must still see the updates

"""The interface of a view."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.corpus.words import Vocabulary
from gfnet.ragged import Ragged

UNLABELLED = -1


@dataclass(frozen=True)
class Documents:
    """Texts as the views read them."""

    words: Ragged
    vectors: Tensor  # [documents, sum of the encoders' widths]

    def __len__(self) -> int:
        return len(self.words)

    def take(self, rows: np.ndarray) -> "Documents":
        return Documents(self.words.take(rows), self.vectors[rows])


@dataclass(frozen=True)
class Shape:
    """With the settings, this fixes the size of every tensor of a view."""

    widths: list[int]  # of the encoders
    classes: int
    terms: int = 0  # keywords or n-grams


@dataclass(frozen=True)
class TrainingSet:
    """The training documents, labelled or not. Their vectors are the bank, which tuning updates."""

    documents: Documents
    labels: np.ndarray  # class numbers, or UNLABELLED
    vocabulary: Vocabulary
    shape: Shape
    encode: Callable[[Sequence[str]], Tensor]  # for words, with the encoders as they are before tuning

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.labels != UNLABELLED)


@dataclass(frozen=True)
class Draw:
    """Marks a batch as training documents."""

    rows: np.ndarray  # the batch's rows in the training set
    step_rows: np.ndarray  # those of the whole step, over all ranks
    rng: np.random.Generator


class Output(NamedTuple):
    logits: Tensor  # [documents, heads, classes]; each head has its own loss and fusion weight
    vector: Tensor | None  # [documents, width]: what the heads read


class View(nn.Module, ABC):
    """A saved view is its `shape` and its `state_dict`; it must then answer without the corpus."""

    reads_vectors: ClassVar[bool] = True

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    @classmethod
    @abstractmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        """An untrained view that holds the statistics of the training documents."""

    @abstractmethod
    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        """Without a `draw` the documents are new, and each one's output depends on it alone."""

    def refresh(self) -> None:
        """Recomputes what new documents read, after the weights or the bank have changed."""


class ConvexView(View):
    """A view that a solver fits exactly, provided that its inputs stand still."""

    @abstractmethod
    def solve(self, documents: Documents, labels: np.ndarray) -> None:
        """Every class occurs in `labels`."""

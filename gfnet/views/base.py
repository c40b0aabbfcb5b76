"""The interface of a view."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.views.documents import Documents, Shape
from gfnet.views.training_set import TrainingSet


def summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of [documents, classes]. In a multi-label corpus each class is a question of its own."""
    if targets.dim() == 1:
        return functional.cross_entropy(logits, targets, reduction="sum")
    return functional.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="sum")


@dataclass(frozen=True)
class Draw:
    """Marks a batch as training documents."""

    rows: np.ndarray  # the batch's rows in the corpus
    step_rows: np.ndarray  # those of the whole step, over all ranks
    rng: np.random.Generator
    part: int = 0  # where the batch's neighbours come from


class Output(NamedTuple):
    logits: Tensor  # [documents, heads, classes]; each head has its own loss and fusion weight
    vector: Tensor | None  # [documents, width]: what the heads read


class View(nn.Module, ABC):
    """A saved view is its `shape` and its `state_dict`; it must then answer without the corpus.

    All ranks call `prepare`, `solve`, `refresh` and `finish` together.
    """

    has_vector: ClassVar[bool] = True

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

    def attention(self, document: Documents) -> dict[int, float]:
        """What the view attends to in one new document, if it attends at all. It is the same for every class."""
        return {}

    def refresh(self) -> None:
        """Recomputes what new documents read, after the weights or the bank have changed."""

    def finish(self, data: TrainingSet) -> None:
        """Once all is final and refreshed, fits what needs no gradient steps and lets go of the corpus.

        A refit does not train a tuned view again, and only calls this once more, with every row.
        """


class ConvexView(View):
    """A view that a solver fits exactly, provided that its inputs stand still."""

    @abstractmethod
    def solve(self, data: TrainingSet) -> None: ...

"""The kind of question that a corpus asks: one label for each document, or any number of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """Owns everything that depends on how many labels a document may have."""

    multilabel: ClassVar[bool]

    @abstractmethod
    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """The cross-entropy of logits [documents, classes], summed over the documents."""


class SingleLabel(Task):
    """Each document has one class. Targets are class numbers [documents]."""

    multilabel = False

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(logits, targets, reduction="sum")


class MultiLabel(Task):
    """Each class is a question of its own. Targets are 0 and 1 in [documents, classes]."""

    multilabel = True

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="sum")


def task_named(multilabel: bool) -> Task:
    """The task that a saved model records."""
    return MultiLabel() if multilabel else SingleLabel()


def task_of(targets: np.ndarray) -> Task:
    """The task that these targets belong to."""
    return task_named(multilabel=targets.ndim > 1)

"""The interface of a view."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.features.words import UNKNOWN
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
    # The entries of the state that have a row for each term. The first holds the terms, in rising order.
    term_tensors: ClassVar[tuple[str, ...]] = ()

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

    def renumbered(self, config: Config, numbers: np.ndarray) -> "View":
        """The finished view for another vocabulary, given each word's number there. It loses the UNKNOWN words."""
        if not self.term_tensors:
            return self
        state = self.state_dict()
        old_terms = state[self.term_tensors[0]]
        terms, rows = np.unique(self.renumber_terms(old_terms.numpy(force=True), numbers), return_index=True)
        kept = torch.from_numpy(rows[terms != UNKNOWN]).to(old_terms.device)
        state |= {name: state[name][kept] for name in self.term_tensors if name in state}
        state[self.term_tensors[0]] = torch.from_numpy(terms[terms != UNKNOWN])
        view = type(self)(config, replace(self.shape, terms=len(kept)))
        view.load_state_dict({name: state[name] for name in view.state_dict()})
        return view.to(old_terms.device).eval()

    def renumber_terms(self, terms: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """A term is a word, unless the view says otherwise."""
        return numbers[terms]


class ConvexView(View):
    """A view that a solver fits exactly, provided that its inputs stand still."""

    @abstractmethod
    def solve(self, data: TrainingSet) -> None: ...

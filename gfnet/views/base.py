"""The interface of a view."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.corpus.words import Vocabulary
from gfnet.encoders.stack import Encoded
from gfnet.ragged import Ragged

UNLABELLED = -1
PLACE_BANDS = 16


def place_bands(places: np.ndarray, device: torch.device) -> Tensor:
    """Groups places in a text into bands that widen by √2, so that a title stands apart from the body."""
    return torch.from_numpy(np.minimum(2 * np.log2(1 + places / 2), PLACE_BANDS - 1).astype(np.int64)).to(device)


@dataclass(frozen=True)
class Documents:
    """Texts as the views read them."""

    words: Ragged
    terms: Ragged  # for the n-grams; see `Vocabulary.spell_out`
    vectors: Tensor  # [documents, sum of the encoders' widths]
    sentences: Ragged  # each document's [sentences, that width]

    @classmethod
    def read(cls, texts: Sequence[str], vocabulary: Vocabulary, encoded: Encoded) -> "Documents":
        words = vocabulary.number(texts)
        return cls(words, vocabulary.spell_out(texts, words), *encoded)

    def __len__(self) -> int:
        return len(self.words)

    def take(self, rows: np.ndarray) -> "Documents":
        return Documents(self.words.take(rows), self.terms.take(rows), self.vectors[rows], self.sentences.take(rows))


@dataclass(frozen=True)
class Shape:
    """With the settings, this fixes the size of every tensor of a view."""

    widths: list[int]  # of the encoders, or of a file of word vectors
    classes: int
    terms: int = 0  # keywords, words or n-grams
    documents: int = 0  # those that vote


@dataclass(frozen=True)
class TrainingSet:
    """The training documents, labelled or not. Their vectors are the bank, which tuning updates."""

    documents: Documents
    labels: np.ndarray  # class numbers, or UNLABELLED
    vocabulary: Vocabulary
    shape: Shape
    encode: Callable[[Sequence[str]], tuple[Tensor, list[int]]]  # words to their vectors and the encoders' widths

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

    def refresh(self) -> None:
        """Recomputes what new documents read, after the weights or the bank have changed."""

    def finish(self, data: TrainingSet) -> None:
        """Fits what needs no gradient steps, once the weights and the documents' vectors are final."""


class ConvexView(View):
    """A view that a solver fits exactly, provided that its inputs stand still."""

    @abstractmethod
    def solve(self, documents: Documents, labels: np.ndarray) -> None:
        """Every class occurs in `labels`."""

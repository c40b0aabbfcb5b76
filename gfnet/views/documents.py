"""What a view reads, and the sizes that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gfnet.data.ragged import Ragged
from gfnet.encoders.stack import Encoded
from gfnet.features.words import Vocabulary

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
        words = self.words.take(rows)
        terms = words if self.terms is self.words else self.terms.take(rows)
        return Documents(words, terms, self.vectors[rows], self.sentences.take(rows))

    def to(self, device: torch.device) -> "Documents":
        """The sentences stay in main memory until a view needs them."""
        return replace(self, vectors=self.vectors.to(device))


@dataclass(frozen=True)
class Shape:
    """With the settings, this fixes the size of every tensor of a view."""

    widths: list[int]  # of the encoders, or of a file of word vectors
    classes: int
    terms: int = 0  # keywords, words or n-grams
    documents: int = 0  # those that vote
    multilabel: bool = False

"""Texts in the form that every view reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gfnet.data.ragged import Ragged
from gfnet.features.words import Vocabulary

POSITION_BANDS = 16


def position_bands(positions: np.ndarray) -> np.ndarray:
    """Groups positions in a text into bands that widen by √2, so that a title stands apart from the body."""
    bands = 2 * np.log2(1 + positions / 2)
    return np.minimum(bands, POSITION_BANDS - 1).astype(np.int32)


@dataclass(frozen=True)
class Documents:
    """Some texts as numbered words and as encoders' vectors, in main memory.

    Attributes:
        words: each document's words, by their numbers in the vocabulary.
        terms: what its n-grams are made of. These are its words, unless the script has no spaces.
        vectors: float32 [documents, width], with the encoders side by side.
        sentences: each document's float32 [sentences, width].
    """

    words: Ragged
    terms: Ragged
    vectors: np.ndarray
    sentences: Ragged

    @classmethod
    def read(cls, texts: Sequence[str], vocabulary: Vocabulary, vectors: np.ndarray, sentences: Ragged) -> "Documents":
        """Numbers the words of texts that have already been encoded."""
        words = vocabulary.number(texts)
        return cls(words, vocabulary.spell_out(texts, words), vectors, sentences)

    def __len__(self) -> int:
        return len(self.words)

    def take(self, rows: np.ndarray) -> "Documents":
        """A copy of those documents, in that order."""
        words = self.words.take(rows)
        terms = words if self.terms is self.words else self.terms.take(rows)
        return Documents(words, terms, self.vectors[rows], self.sentences.take(rows))

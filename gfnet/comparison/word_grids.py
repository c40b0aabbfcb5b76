"""Texts as TextConvoNet reads them: grids of words, with a row for each sentence.

No grid is padded. A batch lists the cells that a kernel covers from each word, so its size follows the words alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np

from gfnet.data.ragged import Ragged, offsets_of, owners, positions_in_rows
from gfnet.features.base import Array
from gfnet.features.sentences import sentence_starts
from gfnet.features.tfidf import count_terms, most_frequent
from gfnet.features.words import UNKNOWN, Vocabulary
from gfnet.progress import log

BLANK = 0  # stands for an unknown word, and for a cell past the end of a sentence or a text
FEWEST_TEXTS = 2  # that have a known word
MOST_WORDS = 30_000  # that are known
LONGEST_TEXT = 10_000  # characters; the rest is not read, which bounds a batch's memory


class GridBatch(NamedTuple):
    """Each word of some texts is the top left cell of one patch for each kernel."""

    texts: int
    text_of: Array  # [cells] the text of each
    words: Array  # [distinct words of the batch]
    patches: tuple[Array, ...]  # for each kernel [cells, height · length], as positions in `words`, row by row


@dataclass(frozen=True)
class Grids:
    """Some texts' words, by sentence.

    Attributes:
        sentences: The words of all texts' sentences, as their numbers from 1, or `BLANK`.
        texts: Each text's rows of `sentences`.
    """

    sentences: Ragged
    texts: Ragged

    def __len__(self) -> int:
        return len(self.texts)

    def batch(self, rows: np.ndarray, kernels: Sequence[tuple[int, int]]) -> GridBatch:
        """The patches of those texts, for kernels of some sizes in sentences × words."""
        texts = self.texts.take(rows)
        sentences = self.sentences.take(texts.values)
        sentence_of = owners(sentences.lengths)
        text_of = owners(texts.lengths)[sentence_of]
        column_of = positions_in_rows(sentences.lengths)
        words, cells = np.unique(np.append(sentences.values, BLANK), return_inverse=True)

        def shifted(down: int, right: int) -> np.ndarray:
            """For each cell, the word that lies so far from it."""
            is_in_text = sentence_of + down < texts.offsets[text_of + 1]
            sentence = np.where(is_in_text, sentence_of + down, sentence_of)
            column = column_of + right
            exists = is_in_text & (column < sentences.lengths[sentence])
            return cells[np.where(exists, sentences.offsets[sentence] + column, -1)]  # the last cell is the blank

        patches = []
        for height, length in kernels:
            shifts = product(range(height), range(length))
            patches.append(np.stack([shifted(down, right) for down, right in shifts], axis=1))
        return GridBatch(len(rows), text_of, words, tuple(patches))


@dataclass(frozen=True)
class GridVocabulary:
    """The words that have a vector.

    Example:
        >>> vocabulary = GridVocabulary.learn(["Red wine.", "Red rose."])
        >>> vocabulary.grids(["A red car. Red."]).sentences.values.tolist()
        [0, 1, 0, 1]
    """

    words: list[str]

    @classmethod
    def learn(cls, texts: Sequence[str]) -> Self:
        """Keeps the words that occur in the most texts."""
        vocabulary, documents = Vocabulary.learn([text[:LONGEST_TEXT] for text in texts])
        frequency = np.bincount(count_terms(documents, len(vocabulary)).indices, minlength=len(vocabulary))
        kept = most_frequent(np.where(frequency >= FEWEST_TEXTS, frequency, 0), MOST_WORDS)
        return cls([vocabulary.words[number] for number in kept])

    def grids(self, texts: Sequence[str]) -> Grids:
        """Splits the texts into sentences and words. The log counts those that are cut."""
        sentences: list[str] = []
        counts = []
        cut_texts = 0
        for text in texts:
            if len(text) > LONGEST_TEXT:
                cut_texts += 1
            opening = text[:LONGEST_TEXT]
            starts = sentence_starts(opening)
            sentences += [opening[start:end] for start, end in pairwise([*starts, len(opening)])]
            counts.append(len(starts))
        if cut_texts:
            log.info("TextConvoNet reads only the first %d characters of %d texts", LONGEST_TEXT, cut_texts)

        numbered = Vocabulary(self.words).number(sentences)
        words = np.where(numbered.values == UNKNOWN, BLANK, numbered.values + 1)
        return Grids(Ragged(words, numbered.offsets), Ragged(np.arange(len(sentences)), offsets_of(counts)))

"""Reads word vectors in the text format of GloVe, word2vec and fastText."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gfnet.errors import GfnetError


def read_word_vectors(path: Path, words: Sequence[str]) -> np.ndarray:
    """[words, width], with zeros for a word that the file lacks. Of its spellings in any case, the first counts."""
    rows, found, width = {word: row for row, word in enumerate(words)}, {}, 0
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            word, _, rest = line.strip("\r\n").partition(" ")
            if not width and not (word.isdigit() and rest.strip().isdigit()):  # two counts are a header
                width = len(rest.split())
            if (row := rows.get(word.casefold())) is None or row in found or not width:
                continue
            if len(cells := rest.split()) > width:  # a phrase that starts with the word
                continue
            try:
                found[row] = np.asarray_chkfinite(cells, np.float32).reshape(width)
            except ValueError as error:
                raise GfnetError(f"{path}: line {number} is not a word and {width} numbers") from error
    if not found:
        raise GfnetError(f"{path} has a vector for none of the corpus's words")
    vectors = np.zeros((len(words), width), np.float32)
    vectors[list(found)] = list(found.values())
    return vectors

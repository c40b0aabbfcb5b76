"""Reads word vectors in the text format of GloVe, word2vec and fastText."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gfnet.errors import GfnetError
from gfnet.progress import log


def read_word_vectors(path: Path, words: Sequence[str]) -> np.ndarray:
    """Reads the vectors of some words, and parses no others. Of a word's spellings in any case, the first counts.

    Args:
        path: A UTF-8 file with a word and its numbers on each line.
        words: The words to look for, in lower case.

    Returns:
        [words, width], with zeros for a word that the file lacks.
    """
    row_of = {word: row for row, word in enumerate(words)}
    found: dict[int, np.ndarray] = {}
    width = 0
    for line_number, word, numbers in _entries(path):
        if width == 0:  # the first line sets the width, whatever its word
            cells = numbers.split()
            width = len(cells)
            _parse_vector(cells, width, path, line_number)
        row = row_of.get(word.casefold())
        if row is None or row in found:
            continue
        cells = numbers.split()
        is_phrase = len(cells) > width  # that starts with the word
        if not is_phrase:
            found[row] = _parse_vector(cells, width, path, line_number)

    if not found:
        raise GfnetError(f"{path} has a vector for none of the corpus's words")
    log.info("%s has vectors for %d of %d words", path, len(found), len(words))
    vectors = np.zeros((len(words), width), np.float32)
    for row, vector in found.items():
        vectors[row] = vector
    return vectors


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yields each line's number, its word and the rest of it, past the two counts that some files start with."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                line = line.replace("\t", " ").strip(" \n")
                word, _, rest = line.partition(" ")
                is_counts = word.isdigit() and rest.strip().isdigit()
                if rest and not is_counts:
                    yield line_number, word, rest
    except UnicodeDecodeError as error:
        raise GfnetError(f"{path} is not UTF-8 text; save the word vectors as that") from error


def _parse_vector(cells: list[str], width: int, path: Path, line_number: int) -> np.ndarray:
    try:
        return np.asarray_chkfinite(cells, np.float32).reshape(width)
    except ValueError as error:
        raise GfnetError(f"{path}: line {line_number} is not a word and {width} numbers") from error

"""Reads word vectors in the text format of GloVe, word2vec and fastText."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gfnet.errors import GfnetError
from gfnet.progress import log


def _entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each line's number, word and rest, past the two counts that some files start with."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                word, _, rest = line.strip(" \t\n").replace("\t", " ").partition(" ")
                if rest and not (word.isdigit() and rest.strip().isdigit()):
                    yield number, word, rest
    except UnicodeDecodeError as error:
        raise GfnetError(f"{path} is not UTF-8 text; save the word vectors as that") from error


def read_word_vectors(path: Path, words: Sequence[str]) -> np.ndarray:
    """[words, width], with zeros for a word that the file lacks. Of its spellings in any case, the first counts."""
    rows, found, width = {word: row for row, word in enumerate(words)}, {}, 0
    for number, word, rest in _entries(path):
        row = rows.get(word.casefold())
        if width and (row is None or row in found):
            continue
        cells = rest.split()
        if width and len(cells) > width:  # a phrase that starts with the word
            continue
        try:
            width = width or len(cells)
            found[row] = np.asarray_chkfinite(cells, np.float32).reshape(width)
        except ValueError as error:
            raise GfnetError(f"{path}: line {number} is not a word and {width} numbers") from error
    known = [row for row in found if row is not None]
    if not known:
        raise GfnetError(f"{path} has a vector for none of the corpus's words")
    log.info("%s has vectors for %d of %d words", path, len(known), len(words))
    vectors = np.zeros((len(words), width), np.float32)
    vectors[known] = [found[row] for row in known]
    return vectors

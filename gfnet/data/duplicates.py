"""Recognises copies of a text, without keeping the text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from gfnet.data.corpus import Corpus


def text_keys(texts: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each text, as [texts], which case and spacing do not change. Saved models depend on it."""
    return np.fromiter(map(_text_key, texts), np.uint64, len(texts))


def _text_key(text: str) -> int:
    words = text.casefold().split()
    return xxhash.xxh3_64_intdigest(" ".join(words).encode())


def repeats_among(texts: Sequence[str]) -> np.ndarray:
    """[texts], true for each that is a copy of an earlier one."""
    _, first_rows = np.unique(text_keys(texts), return_index=True)
    repeats = np.ones(len(texts), bool)
    repeats[first_rows] = False
    return repeats


class Seen(NamedTuple):
    """The `text_keys` of the texts that training read.

    Attributes:
        labelled: The distinct keys of the texts that had a label.
        unlabelled: The distinct keys of all others.
    """

    labelled: np.ndarray
    unlabelled: np.ndarray

    @classmethod
    def of(cls, corpus: Corpus) -> "Seen":
        """The keys of a corpus's texts."""
        keys = text_keys(corpus.texts)
        has_label = np.array([label is not None for label in corpus.labels], bool)
        labelled = np.unique(keys[has_label])
        unlabelled = np.setdiff1d(keys[~has_label], labelled)
        return cls(labelled, unlabelled)

    def among(self, texts: Sequence[str]) -> dict[str, int]:
        """How many of the texts training saw with a label, as `seen_in_training`, and without, as `seen_unlabelled`."""
        keys = text_keys(texts)
        with_label = np.isin(keys, self.labelled)
        without_label = np.isin(keys, self.unlabelled)
        return {"seen_in_training": int(with_label.sum()), "seen_unlabelled": int(without_label.sum())}

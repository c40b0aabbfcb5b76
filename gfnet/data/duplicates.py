"""Recognises copies of a text, without keeping the text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.stored_texts import text_keys as text_keys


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
        has_label = corpus.has_label
        labelled = np.unique(keys[has_label])
        unlabelled = np.setdiff1d(keys[~has_label], labelled)
        return cls(labelled, unlabelled)

    def among(self, texts: Sequence[str]) -> dict[str, int]:
        """How many of the texts training saw with a label, as `seen_in_training`, and without, as `seen_unlabelled`."""
        keys = text_keys(texts)
        with_label = np.isin(keys, self.labelled)
        without_label = np.isin(keys, self.unlabelled)
        return {"seen_in_training": int(with_label.sum()), "seen_unlabelled": int(without_label.sum())}

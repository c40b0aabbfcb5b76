"""Recognises copies of a text, without keeping the text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from gfnet.data.corpus import Corpus


def text_keys(texts: Sequence[str]) -> np.ndarray:
    """A 64-bit hash of each text, which case and spacing do not change. Saved models depend on it."""
    keys = (xxhash.xxh3_64_intdigest(" ".join(text.casefold().split()).encode()) for text in texts)
    return np.fromiter(keys, np.uint64, len(texts))


def repeats_among(texts: Sequence[str]) -> np.ndarray:
    """Which texts are copies of an earlier one."""
    repeats = np.ones(len(texts), bool)
    repeats[np.unique(text_keys(texts), return_index=True)[1]] = False
    return repeats


class Seen(NamedTuple):
    """The keys of the texts that training read."""

    labelled: np.ndarray
    unlabelled: np.ndarray

    @classmethod
    def of(cls, corpus: Corpus) -> "Seen":
        keys, labelled = text_keys(corpus.texts), np.array([label is not None for label in corpus.labels], bool)
        return cls(np.unique(keys[labelled]), np.setdiff1d(keys[~labelled], keys[labelled]))

    def among(self, texts: Sequence[str]) -> dict[str, int]:
        keys = text_keys(texts)
        labelled, unlabelled = (int(np.isin(keys, own).sum()) for own in self)
        return {"seen_in_training": labelled, "seen_unlabelled": unlabelled}

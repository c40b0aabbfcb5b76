"""Texts with their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gfnet.data.labels import Label, classes_in
from gfnet.data.stored_texts import StoredTexts


@dataclass(frozen=True)
class Corpus:
    """Rows of a text and a label. `take` and `+` keep only those two.

    Attributes:
        texts: Each row's text. Those of shards are `StoredTexts`, and any others a list.
        labels: Each row's class, or in a multi-label corpus a sorted tuple of classes. None marks an unlabelled row.
        kept: Other columns of the file by name, as they were read.
        reading: The options that would read a like file alike, such as the names of the text and label columns.

    Example:
        >>> corpus = Corpus(["A moving film", "Opens on Friday"], ["pos", None])
        >>> corpus.labelled().texts
        ['A moving film']
    """

    texts: Sequence[str]
    labels: list[Label | None]
    kept: dict[str, list[Any]] = field(default_factory=dict)
    reading: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.texts)

    def __add__(self, other: "Corpus") -> "Corpus":
        labels = self.labels + other.labels
        if isinstance(self.texts, StoredTexts) or isinstance(other.texts, StoredTexts):
            return Corpus(StoredTexts.of(self.texts) + StoredTexts.of(other.texts), labels)
        return Corpus([*self.texts, *other.texts], labels)

    @property
    def has_label(self) -> np.ndarray:
        """bool [rows]: whether each row has a label."""
        return np.fromiter((label is not None for label in self.labels), bool, len(self))

    @property
    def given_labels(self) -> list[Label]:
        """The labels of the labelled rows."""
        return [label for label in self.labels if label is not None]

    @property
    def multilabel(self) -> bool:
        """Whether the labels are tuples of classes."""
        return any(isinstance(label, tuple) for label in self.labels)

    def as_multilabel(self) -> "Corpus":
        """The corpus with each label as a tuple of classes."""
        labels: list[Label | None] = [None if label is None else classes_in(label) for label in self.labels]
        return replace(self, labels=labels)

    def take(self, rows: Iterable[int]) -> "Corpus":
        """The rows with these indices, in this order."""
        indices = np.fromiter(rows, np.int64)
        labels = [self.labels[row] for row in indices]
        if isinstance(self.texts, StoredTexts):
            return Corpus(self.texts.take(indices), labels)
        return Corpus([self.texts[row] for row in indices], labels)

    def labelled(self) -> "Corpus":
        """The rows that have a label."""
        return self.take(np.flatnonzero(self.has_label))

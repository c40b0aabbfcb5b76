"""Texts with their labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gfnet.data.labels import Label, classes_in


@dataclass(frozen=True)
class Corpus:
    texts: list[str]
    labels: list[Label | None]  # None marks an unlabelled row
    kept: dict[str, list[Any]] = field(default_factory=dict)  # other columns, as they were read
    reading: dict[str, Any] = field(default_factory=dict)  # the options that would read a like file alike

    def __len__(self) -> int:
        return len(self.texts)

    def __add__(self, other: "Corpus") -> "Corpus":
        return Corpus(self.texts + other.texts, self.labels + other.labels)

    @property
    def given_labels(self) -> list[Label]:
        return [label for label in self.labels if label is not None]

    @property
    def multilabel(self) -> bool:
        return any(isinstance(label, tuple) for label in self.labels)

    def as_multilabel(self) -> "Corpus":
        return replace(self, labels=[label if label is None else classes_in(label) for label in self.labels])

    def take(self, rows: Iterable[int]) -> "Corpus":
        rows = list(rows)
        return Corpus([self.texts[row] for row in rows], [self.labels[row] for row in rows])

    def labelled(self) -> "Corpus":
        return self.take(row for row, label in enumerate(self.labels) if label is not None)

"""The half of a view that runs on the host."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from gfnet.features.documents import Documents
from gfnet.features.words import UNKNOWN

Array = Any  # a NumPy array in a batch on the host, and a tensor once `to_device` has moved the batch


@dataclass(frozen=True, kw_only=True)
class Spec:
    """All that a fitted view needs besides its arrays. A model folder stores it, so a new field needs a default.

    Attributes:
        classes: how many the view scores.
        terms: how many keywords, words or n-grams it knows.
    """

    classes: int
    terms: int = 0


@dataclass(frozen=True)
class Features:
    """Statistics of the training documents, and the way from documents to a network's input.

    A subclass adds its statistics as fields that are NumPy arrays, which are saved with the model.
    """

    spec: Spec

    # The fields that have a row for each term. The first holds the terms themselves, in rising order.
    term_arrays: ClassVar[tuple[str, ...]] = ()

    def collate(self, documents: Documents) -> Any:
        """The network's input for new documents: NumPy arrays and numbers, in any nesting of named tuples."""
        return ()

    def attended(self, batch: Any) -> np.ndarray:
        """What the network's attention weights belong to in that batch, such as words by their numbers."""
        return np.empty(0, np.int64)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The statistics, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "spec"}

    def renumbered(self, numbers: np.ndarray) -> tuple[Self, np.ndarray]:
        """The same features for another vocabulary.

        Args:
            numbers: each word's number there. The terms that hold an UNKNOWN word are lost.

        Returns:
            The new features, and the old row of each of their terms.
        """
        arrays = self.arrays
        terms_field = self.term_arrays[0]
        terms, rows = np.unique(self.renumber_terms(arrays[terms_field], numbers), return_index=True)
        is_kept = terms != UNKNOWN
        rows = rows[is_kept]

        changes: dict[str, Any] = {name: arrays[name][rows] for name in self.term_arrays}
        changes[terms_field] = terms[is_kept].astype(np.int64)
        return replace(self, spec=replace(self.spec, terms=len(rows)), **changes), rows

    def renumber_terms(self, terms: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The terms under new numbers of the words. A term is a word, unless a subclass says otherwise."""
        return numbers[terms]

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # they never change, so the copy of a network that DeepSpeed shards can share them

"""Sums the views' logits, with weights fitted on held-out documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

PRIOR = 1.0  # the pull towards equal weights, in documents' worth of evidence


@dataclass(frozen=True)
class Fusion:
    weights: dict[str, list[float]]  # one for each head of each view

    @classmethod
    def fit(cls, logits: Mapping[str, np.ndarray], labels: np.ndarray) -> Self:
        """The non-negative weights under which the labels are most likely.

        The targets are smoothed by one document's worth, so that a held-out set without a mistake
        does not claim certainty.
        """
        from scipy.optimize import minimize

        heads = np.concatenate(list(logits.values()), axis=1, dtype=np.float64)
        documents, count, classes = heads.shape
        targets = np.full((documents, classes), 1 / classes / (documents + 1))
        targets[np.arange(documents), labels] += documents / (documents + 1)
        equal = np.full(count, 1 / count)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(weights @ heads, axis=1)
            value = PRIOR / 2 * np.square(weights - equal).sum() - (targets * log_p).sum()
            return value, PRIOR * (weights - equal) + np.einsum("nhc,nc->h", heads, np.exp(log_p) - targets)

        # The floor keeps the views' order of classes when a few held-out documents all contradict them.
        fitted = iter(minimize(loss, equal, jac=True, bounds=[(1e-3, None)] * count).x.tolist())
        return cls({name: [next(fitted) for _ in range(view.shape[1])] for name, view in logits.items()})

    def shares(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each view's term of the sum: [documents, heads, classes] becomes [documents, classes]."""
        return {name: np.array(self.weights[name]) @ view for name, view in logits.items()}

    def probabilities(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.exp(log_softmax(sum(self.shares(logits).values()), axis=1))

"""Sums the views' logits, with weights fitted on held-out documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

TEMPERATURE_PRIOR = 1.0  # the pull of a head's own scale towards 1, in documents' worth of evidence
SHARE_PRIOR = 20.0  # and that of the heads' shares towards their usual proportions
LEAST = 1e-3  # keeps the order of the classes when a few held-out documents all contradict a head


def _fit_weights(heads: np.ndarray, targets: np.ndarray, pull: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Minimises the cross-entropy of the weighted heads plus a quadratic form `pull` around `centre`."""
    from scipy.optimize import minimize

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, slope = log_softmax(weights @ heads, axis=1), pull @ (weights - centre)
        value = slope @ (weights - centre) / 2 - (targets * log_p).sum()
        return value, slope + np.einsum("nhc,nc->h", heads, np.exp(log_p) - targets)

    return minimize(loss, centre, jac=True, bounds=[(LEAST, None)] * len(centre)).x


@dataclass(frozen=True)
class Fusion:
    weights: dict[str, list[float]]  # one for each head of each view

    @classmethod
    def fit(cls, logits: Mapping[str, np.ndarray], labels: np.ndarray) -> Self:
        """Calibrates each head alone, then finds the shares of those under which the labels are most likely.

        With little evidence, a head's share stays in proportion to what it gains over guessing. The
        targets are smoothed by one document's worth, so that a held-out set without a mistake does
        not claim certainty.
        """
        heads = np.concatenate(list(logits.values()), axis=1, dtype=np.float64)
        documents, count, classes = heads.shape
        targets = np.full((documents, classes), 1 / classes / (documents + 1))
        targets[np.arange(documents), labels] += documents / (documents + 1)
        alone = np.full((1, 1), TEMPERATURE_PRIOR), np.ones(1)
        scales = np.concatenate([_fit_weights(heads[:, [head]], targets, *alone) for head in range(count)])
        gains = (
            np.log(classes) + np.einsum("nhc,nc->h", log_softmax(heads * scales[:, None], axis=2), targets) / documents
        )
        usual = np.maximum(gains, LEAST) / np.maximum(gains, LEAST).sum()
        together = SHARE_PRIOR * (np.eye(count) - np.outer(usual, usual) / (usual @ usual)), usual
        fitted = iter((scales * _fit_weights(heads * scales[:, None], targets, *together)).tolist())
        return cls({name: [next(fitted) for _ in range(view.shape[1])] for name, view in logits.items()})

    def shares(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each view's term of the sum: [documents, heads, classes] becomes [documents, classes]."""
        return {name: np.array(self.weights[name]) @ view for name, view in logits.items()}

    def probabilities(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.exp(log_softmax(sum(self.shares(logits).values()), axis=1))

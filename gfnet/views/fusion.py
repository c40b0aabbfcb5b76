"""Sums the views' logits, with weights fitted on held-out documents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, xlogy

TEMPERATURE_PRIOR = 1.0  # the pull of a head's own scale towards 1, in documents' worth of evidence
SHARE_PRIOR = 20.0  # and that of the heads' shares towards their usual proportions
LEAST = 1e-3  # keeps the order of the classes when a few held-out documents all contradict a head


def _fit_weights(heads: np.ndarray, targets: np.ndarray, pull: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Minimises the cross-entropy of the weighted heads plus a quadratic form `pull` around `centre`.

    A weight whose centre is zero is an offset, and may be negative.
    """
    from scipy.optimize import minimize

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_p, slope = log_softmax(weights @ heads, axis=1), pull @ (weights - centre)
        value = slope @ (weights - centre) / 2 - (targets * log_p).sum()
        return value, slope + np.einsum("nhc,nc->h", heads, np.exp(log_p) - targets)

    return minimize(loss, centre, jac=True, bounds=[(LEAST if middle else None, None) for middle in centre]).x


def _calibrate(head: np.ndarray, targets: np.ndarray, shifted: bool) -> np.ndarray:
    """The scale of [documents, classes] alone, and if it is `shifted` the offset of the last class."""
    terms = np.stack([head, *[np.broadcast_to(np.eye(head.shape[1])[-1], head.shape)] * shifted], axis=1)
    fitted = _fit_weights(terms, targets, TEMPERATURE_PRIOR * np.eye(1 + shifted), np.eye(1 + shifted)[0])
    return np.append(fitted, 0)[:2]


@dataclass(frozen=True)
class Fusion:
    weights: dict[str, list[float]]  # one for each head of each view
    offsets: dict[str, float]  # of each view, in a multi-label model
    class_bias: list[float]  # the log of each class's weight
    multilabel: bool

    @classmethod
    def fit(cls, logits: Mapping[str, np.ndarray], labels: np.ndarray, class_bias: np.ndarray | float = 0.0) -> Self:
        """Calibrates each head alone, then finds the shares of those under which the labels are most likely.

        With little evidence, a head's share stays in proportion to what it gains over guessing. The
        targets are smoothed by one document's worth, so that a held-out set without a mistake does
        not claim certainty. In a multi-label corpus, each class of each document is a case with two answers.
        """
        heads, multilabel = np.concatenate(list(logits.values()), axis=1, dtype=np.float64), labels.ndim > 1
        bias = np.broadcast_to(class_bias, heads.shape[2]).tolist()
        if multilabel:
            heads, labels = heads.transpose(0, 2, 1).reshape(labels.size, -1, 1) * [0, 1], labels.ravel()
        cases, count, answers = heads.shape
        targets = np.full((cases, answers), 1 / answers / (cases + 1))
        targets[np.arange(cases), labels] += cases / (cases + 1)
        scales, offsets = np.stack([_calibrate(heads[:, head], targets, multilabel) for head in range(count)], axis=1)
        heads *= scales[:, None]
        heads[:, :, -1] += offsets
        guessing = -xlogy(targets.mean(0), targets.mean(0)).sum() if multilabel else np.log(answers)
        gains = np.maximum(LEAST, guessing + np.einsum("nhc,nc->h", log_softmax(heads, axis=2), targets) / cases)
        usual = gains / gains.sum()
        pull = SHARE_PRIOR * (np.eye(count) - np.outer(usual, usual) / (usual @ usual))
        fitted = _fit_weights(heads, targets, pull, usual) * np.stack([scales, offsets])
        views = dict(zip(logits, np.hsplit(fitted, np.cumsum([x.shape[1] for x in logits.values()])), strict=False))
        weights = {name: own[0].tolist() for name, own in views.items()}
        return cls(weights, {name: float(own[1].sum()) for name, own in views.items()}, bias, multilabel)

    def shares(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each view's term of the sum: [documents, heads, classes] becomes [documents, classes]."""
        return {name: np.array(self.weights[name]) @ view + self.offsets[name] for name, view in logits.items()}

    def scores(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        return sum(self.shares(logits).values(), np.array(self.class_bias))

    def probabilities(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        scores = self.scores(logits)
        return expit(scores) if self.multilabel else np.exp(log_softmax(scores, axis=1))


def decide(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """The likeliest targets."""
    return (scores > 0).astype(np.int8) if multilabel else scores.argmax(1)


def accuracy_and_loss(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """A row of several labels is right only if all of them are."""
    right = (decide(scores, labels.ndim > 1) == labels).reshape(len(labels), -1).all(1)
    if labels.ndim > 1:
        truth = log_expit(np.where(labels, scores, -scores))
    else:
        truth = np.take_along_axis(log_softmax(scores, axis=1), labels[:, None], axis=1)
    return float(right.mean()), float(-truth.sum(dtype=float) / len(labels))

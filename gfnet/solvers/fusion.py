"""Sums the views' logits, with weights fitted on held-out documents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit, log_softmax, xlogy

TEMPERATURE_PRIOR = 1.0  # the pull of a head's own scale towards 1, in documents' worth of evidence
SHARE_PRIOR = 20.0  # and that of the heads' shares towards their usual proportions
LEAST = 1e-3  # keeps the order of the classes when a few held-out documents all contradict a head
SCORES_AT_ONCE = 2**16


class _Evidence:
    """The held-out labels, as cases: a document, or in a multi-label corpus each class of each document.

    The targets are smoothed by one case's worth, so that a held-out set without a mistake does not claim certainty.
    """

    def __init__(self, labels: np.ndarray, classes: int) -> None:
        self.labels = labels
        self.classes = classes
        self.multilabel = labels.ndim > 1
        self.cases = labels.size
        answers = 2 if self.multilabel else classes
        self._floor = 1 / answers / (self.cases + 1)
        self._peak = self.cases / (self.cases + 1)

    @property
    def loss_of_guessing(self) -> float:
        """For each case."""
        if not self.multilabel:
            return np.log(self.classes)
        yes = self._floor + self._peak * self.labels.mean()
        return -xlogy(yes, yes) - xlogy(1 - yes, 1 - yes)

    def loss(self, heads: Sequence[np.ndarray], line: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed cross-entropy and its gradient. `line` has a weight for each head, and then an offset."""
        value, gradient = 0.0, np.zeros(len(line))
        for rows in self._blocks():
            terms = np.stack([head[rows] for head in heads], dtype=np.float64)
            scores = np.einsum("h,hnc->nc", line[:-1], terms) + line[-1]
            if self.multilabel:
                targets = self._floor + self._peak * self.labels[rows]
                value -= (log_expit(scores) - (1 - targets) * scores).sum()
                errors = expit(scores) - targets
            else:
                targets = np.full(scores.shape, self._floor)
                targets[np.arange(len(scores)), self.labels[rows]] += self._peak
                log_p = log_softmax(scores, axis=1)
                value -= (targets * log_p).sum()
                errors = np.exp(log_p) - targets
            gradient += np.append(np.einsum("hnc,nc->h", terms, errors), errors.sum())
        return value, gradient

    def _blocks(self) -> Iterator[slice]:
        size = max(1, SCORES_AT_ONCE // self.classes)
        return (slice(first, first + size) for first in range(0, len(self.labels), size))


def _fit_line(
    evidence: _Evidence, heads: Sequence[np.ndarray], basis: np.ndarray, pull: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """The mix of the lines in `basis` that minimises the loss plus a quadratic form `pull` around `centre`.

    A share whose centre is zero is an offset, and may be negative.
    """
    from scipy.optimize import minimize

    def objective(mix: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = evidence.loss(heads, mix @ basis)
        restoring = pull @ (mix - centre)
        return value + restoring @ (mix - centre) / 2, basis @ gradient + restoring

    return minimize(objective, centre, jac=True, bounds=[(LEAST if middle else None, None) for middle in centre]).x


def _calibrate(evidence: _Evidence, head: np.ndarray) -> np.ndarray:
    """The scale and the offset of one head alone. With one label a row, an offset would change nothing."""
    free = 2 if evidence.multilabel else 1
    basis = np.eye(2)[:free]
    return _fit_line(evidence, [head], basis, TEMPERATURE_PRIOR * np.eye(free), np.eye(free)[0]) @ basis


@dataclass(frozen=True)
class Fusion:
    weights: dict[str, list[float]]  # one for each head of each view
    offsets: dict[str, float]  # of each view, in a multi-label model
    class_bias: list[float]  # the log of each class's weight
    multilabel: bool

    @classmethod
    def fit(cls, logits: Mapping[str, np.ndarray], labels: np.ndarray, class_bias: np.ndarray | float = 0.0) -> Self:
        """Calibrates each head alone, then finds the shares of those under which the labels are most likely.

        With little evidence, a head's share stays in proportion to what it gains over guessing.

        Args:
            logits: each view's [documents, heads, classes].
            labels: [documents] class numbers, or [documents, classes] of 0 and 1.
            class_bias: is added to the fused scores afterwards.
        """
        from scipy.linalg import block_diag

        heads = [view[:, head] for view in logits.values() for head in range(view.shape[1])]
        classes = heads[0].shape[1]
        evidence = _Evidence(labels, classes)
        lines = np.stack([_calibrate(evidence, head) for head in heads])
        losses = np.array([evidence.loss([head], line)[0] for head, line in zip(heads, lines, strict=True)])
        gains = np.maximum(LEAST, evidence.loss_of_guessing - losses / evidence.cases)
        usual = gains / gains.sum()
        pull = SHARE_PRIOR * (np.eye(len(heads)) - np.outer(usual, usual) / (usual @ usual))
        scales, offsets = lines.T
        basis = np.column_stack([np.diag(scales), offsets])
        if evidence.multilabel:  # the sum gets an offset of its own, which every head takes a part of
            basis = np.vstack([basis, np.eye(len(heads) + 1)[-1]])
            pull = block_diag(pull, TEMPERATURE_PRIOR)
            usual = np.append(usual, 0)
        shares, common_offset = np.split(_fit_line(evidence, heads, basis, pull, usual), [len(heads)])
        offsets = shares * (offsets + common_offset.sum() / shares.sum())

        view_of = np.repeat(list(logits), [view.shape[1] for view in logits.values()])
        return cls(
            weights={name: (shares * scales)[view_of == name].tolist() for name in logits},
            offsets={name: float(offsets[view_of == name].sum()) for name in logits},
            class_bias=np.broadcast_to(class_bias, classes).tolist(),
            multilabel=evidence.multilabel,
        )

    def shares(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each view's term of the sum: [documents, heads, classes] becomes [documents, classes]."""
        return {name: self._share(name, view) for name, view in logits.items()}

    def scores(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        return sum((self._share(name, view) for name, view in logits.items()), np.array(self.class_bias))

    def probabilities(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.exp(log_probabilities(self.scores(logits), self.multilabel))

    def _share(self, name: str, logits: np.ndarray) -> np.ndarray:
        return np.einsum("h,nhc->nc", self.weights[name], logits) + self.offsets[name]


def log_probabilities(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    return log_expit(scores) if multilabel else log_softmax(scores, axis=1)


def likeliest(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """The targets that are more likely than any others."""
    return (scores > 0).astype(np.int8) if multilabel else scores.argmax(1)


def accuracy_and_loss(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """A row of several labels is right only if all of them are."""
    right = (likeliest(scores, labels.ndim > 1) == labels).reshape(len(labels), -1).all(1)
    if labels.ndim > 1:
        truth = log_expit(np.where(labels, scores, -scores))
    else:
        truth = np.take_along_axis(log_softmax(scores, axis=1), labels[:, None], axis=1)
    return float(right.mean()), float(-truth.sum(dtype=float) / len(labels))

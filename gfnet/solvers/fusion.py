"""Sums the views' logits, with weights fitted on held-out documents.

A view has one or more *heads*, each with logits [documents, classes]. A *line* is one way to combine some heads:
a weight for each of them, followed by an offset.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from gfnet.data.task import Task, task_named, task_of

TEMPERATURE_PRIOR = 1.0  # the pull of a head's own scale towards 1, in documents' worth of evidence
SHARE_PRIOR = 20.0  # and that of the heads' shares towards their usual proportions
LEAST = 1e-3  # keeps the order of the classes when a few held-out documents all contradict a head
SCORES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Fusion:
    """A weighted sum of the views' logits. Its fields are stored in a model's `gfnet.json`.

    The methods take `logits`: by view, [documents, heads, classes].

    Attributes:
        weights: by view, one for each head.
        offsets: by view. They are zero with one label a document.
        class_bias: [classes], the log of each class's weight.
        multilabel: names the task.
        idle: for each view to which the fusion gives no weight, the line that scores it alone.

    Example:
        >>> logits = {"word": np.array([[[2.0, 0.0]], [[0.0, 1.0]]])}
        >>> Fusion.fit(logits, np.array([0, 1])).probabilities(logits).argmax(1).tolist()
        [0, 1]
    """

    weights: dict[str, list[float]]
    offsets: dict[str, float]
    class_bias: list[float]
    multilabel: bool
    idle: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def fit(cls, logits: Mapping[str, np.ndarray], labels: np.ndarray, class_bias: np.ndarray | float = 0.0) -> Self:
        """Calibrates each head alone, then finds the shares of those under which the labels are most likely.

        With little evidence, a head's share stays in proportion to what it gains over guessing. A head that would
        only harm gets a weight of exactly zero.

        Args:
            logits: each view's [documents, heads, classes], of held-out documents.
            labels: [documents] class numbers, or [documents, classes] of 0 and 1.
            class_bias: [classes], added to the fused scores afterwards.
        """
        heads = []
        head_views = []
        for name, view_logits in logits.items():
            for number in range(view_logits.shape[1]):
                heads.append(view_logits[:, number])
                head_views.append(name)
        classes = heads[0].shape[1]
        held_out = _HeldOut(labels, classes)

        lines = np.stack([_calibrate(held_out, head) for head in heads])
        head_weights, head_offsets = _mix_heads(held_out, heads, lines)

        weights = {}
        offsets = {}
        idle = {}
        for name in logits:
            in_view = np.array(head_views) == name
            weights[name] = head_weights[in_view].tolist()
            offsets[name] = float(head_offsets[in_view].sum())
            if not any(weights[name]):
                scales, own_offsets = lines[in_view].T / in_view.sum()
                idle[name] = [*scales.tolist(), float(own_offsets.sum())]
        bias = np.broadcast_to(class_bias, classes)
        return cls(weights, offsets, bias.tolist(), held_out.task.multilabel, idle)

    @property
    def task(self) -> Task:
        """The task that the fusion was fitted for."""
        return task_named(self.multilabel)

    def shares(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """By view, [documents, classes]: its term of the sum."""
        return {name: self._share(name, view_logits) for name, view_logits in logits.items()}

    def opinions(self, logits: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """By view, [documents, classes]: the scores by which it answers alone. They are its share, if it has one."""
        opinions = self.shares(logits)
        for name in self.idle.keys() & logits.keys():
            *weights, offset = self.idle[name]
            opinions[name] = np.einsum("h,nhc->nc", weights, logits[name]) + offset
        return opinions

    def scores(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        """[documents, classes]: the fused logits, with the class bias."""
        scores = np.array(self.class_bias)
        for name, view_logits in logits.items():
            scores = scores + self._share(name, view_logits)
        return scores

    def probabilities(self, logits: Mapping[str, np.ndarray]) -> np.ndarray:
        """[documents, classes]: the probability that each document has each class."""
        return self.task.probabilities(self.scores(logits))

    def _share(self, name: str, view_logits: np.ndarray) -> np.ndarray:
        weights = np.trim_zeros(self.weights[name], "b")  # the last heads need not be given if they weigh nothing
        weighted = np.einsum("h,nhc->nc", weights, view_logits[:, : len(weights)])
        return weighted + self.offsets[name]


def accuracy_and_loss(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """`Task.accuracy_and_loss` of scores [documents, classes], for the task that these targets belong to."""
    return task_of(labels).accuracy_and_loss(scores, labels)


class _HeldOut:
    """The held-out targets, which judge a line."""

    def __init__(self, targets: np.ndarray, classes: int) -> None:
        self.targets = targets
        self.classes = classes
        self.task = task_of(targets)
        self._smoothing = self.task.smoothing(targets, classes)

    def loss(self, heads: Sequence[np.ndarray], line: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed, smoothed cross-entropy of the heads under that line, and its gradient by the line."""
        weights = line[:-1]
        offset = line[-1]
        total = 0.0
        gradient = np.zeros(len(line))
        rows_at_once = max(1, SCORES_AT_ONCE // self.classes)
        for first in range(0, len(self.targets), rows_at_once):
            rows = slice(first, first + rows_at_once)
            logits = np.stack([head[rows] for head in heads], dtype=np.float64)
            scores = np.einsum("h,hnc->nc", weights, logits) + offset
            loss, score_gradients = self.task.smoothed_loss(scores, self.targets[rows], self._smoothing)
            total += loss
            gradient[:-1] += np.einsum("hnc,nc->h", logits, score_gradients)
            gradient[-1] += score_gradients.sum()
        return total, gradient

    def gain_over_guessing(self, head: np.ndarray, line: np.ndarray) -> float:
        """By how much one head lowers the loss of each case."""
        loss, _ = self.loss([head], line)
        return self.task.loss_of_guessing(self.targets, self.classes) - loss / self.targets.size


def _calibrate(held_out: _HeldOut, head: np.ndarray) -> np.ndarray:
    """The best line for one head alone: its scale, and its offset if the task has any use for one."""
    if held_out.task.has_offsets:
        basis = np.eye(2)
        prior_mean = np.array([1.0, 0.0])
    else:
        basis = np.array([[1.0, 0.0]])
        prior_mean = np.array([1.0])
    prior_precision = TEMPERATURE_PRIOR * np.eye(len(basis))
    return _fit_mix(held_out, [head], basis, prior_mean, prior_precision) @ basis


def _mix_heads(held_out: _HeldOut, heads: Sequence[np.ndarray], lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and the offsets, both [heads], of the best mix of heads whose own lines are [heads, 2]."""
    from scipy.linalg import block_diag

    count = len(heads)
    scales, offsets = lines.T
    basis = np.column_stack([np.diag(scales), offsets])  # row h is head h, calibrated, as a line over all heads

    gains = [held_out.gain_over_guessing(head, line) for head, line in zip(heads, lines, strict=True)]
    positive_gains = np.maximum(LEAST, gains)
    prior_mean = positive_gains / positive_gains.sum()
    # The prior holds the shares to these proportions, and leaves their overall size free.
    along_the_mean = np.outer(prior_mean, prior_mean) / (prior_mean @ prior_mean)
    prior_precision = SHARE_PRIOR * (np.eye(count) - along_the_mean)

    if held_out.task.has_offsets:  # the sum gets an offset of its own, which every head takes a part of
        offset_alone = np.append(np.zeros(count), 1.0)
        basis = np.vstack([basis, offset_alone])
        prior_mean = np.append(prior_mean, 0.0)
        prior_precision = block_diag(prior_precision, TEMPERATURE_PRIOR)

    mix = _fit_mix(held_out, heads, basis, prior_mean, prior_precision)
    shares = mix[:count]
    if shares.max() > LEAST:
        shares = np.where(shares > LEAST, shares, 0.0)
    if held_out.task.has_offsets:
        offsets = offsets + mix[count] / shares.sum()
    return shares * scales, shares * offsets


def _fit_mix(
    held_out: _HeldOut,
    heads: Sequence[np.ndarray],
    basis: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
) -> np.ndarray:
    """[lines]: the most probable mix of the lines in `basis`, under a Gaussian prior.

    Args:
        held_out: the targets.
        heads: each [documents, classes].
        basis: [lines, heads + 1].
        prior_mean: [lines]. Where it is zero the line is an offset, whose part may be negative. No other's may.
        prior_precision: [lines, lines].
    """
    from scipy.optimize import minimize

    def objective(mix: np.ndarray) -> tuple[float, np.ndarray]:
        loss, line_gradient = held_out.loss(heads, mix @ basis)
        deviation = mix - prior_mean
        prior_gradient = prior_precision @ deviation
        penalty = prior_gradient @ deviation / 2
        return loss + penalty, basis @ line_gradient + prior_gradient

    lower_bounds = [None if mean == 0 else LEAST for mean in prior_mean]
    bounds = [(lower, None) for lower in lower_bounds]
    return minimize(objective, prior_mean, jac=True, bounds=bounds).x

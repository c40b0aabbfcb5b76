"""Turns the fusion's scores into answers, in the way that scores best on held-out documents.

The likeliest label is the best answer only for accuracy. F1 gains from answering with a class that is less likely,
and more so if it is rare. So each class's score gets a shift before the answer is read off. The probabilities stay
as they are. Few held-out documents have a rare class, so the shifts are not free: a class's shift is a common one
plus a slope times its rarity, and only those two numbers are fitted.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gfnet.config import Config, Objective
from gfnet.data.labels import class_sizes, is_labelled
from gfnet.solvers.fusion import Fusion, log_probabilities

DOMINANT = 0.9  # a class with this share of the rows makes accuracy say little
STEP = 0.1  # between the shifts that are tried, in log-odds
SHIFTS = STEP * np.arange(-30, 61)
SLOPES = np.linspace(0, 1, 11)
SMOOTHING = 0.3  # a shift is judged along with those this near, since a score's peaks are mostly chance
TRUST = 0.5  # a held-out label is blended with the model's probability, which has less noise
OTHER_F1 = 0.25  # one F1 is often flat near its peak, and there the other decides
SMALLER_SHIFT = 1e-6  # and where all is flat, the smallest shift wins


@dataclass(frozen=True)
class Decision:
    objective: Objective
    shifts: list[float]  # added to each class's score
    multilabel: bool
    never_empty: bool = False  # of several labels, the best is given even if none passes

    @classmethod
    def plain(cls, classes: int, multilabel: bool) -> Self:
        """Answers with the likeliest labels."""
        return cls("accuracy", [0.0] * classes, multilabel)

    @classmethod
    def fit(cls, config: Config, fusion: Fusion, scores: np.ndarray, held: np.ndarray, labels: np.ndarray) -> Self:
        """The decision for the settings' objective.

        Args:
            config: gives the objective. The user's class weights apply on top of the shifts.
            fusion: the one that gave the scores.
            scores: [documents, classes], of held-out documents.
            held: those documents' targets.
            labels: the targets of the whole corpus, which tell how rare each class is.
        """
        classes, objective = scores.shape[1], objective_of(config, labels)
        never_empty = fusion.multilabel and bool(labels[is_labelled(labels)].any(1).all())
        sizes = np.maximum(1, class_sizes(labels, classes))
        rarity = np.log(sizes.max() / sizes)
        rarity[class_sizes(held, classes) == 0] = 0  # nothing shows that answering with such a class pays
        scores = scores - fusion.class_bias
        if config.optimize == "auto" and config.class_weights:  # the user has already said how to trade the classes
            shifts = np.zeros(classes)
        elif fusion.multilabel:
            shifts = _shifts_for_several_labels(scores, held, rarity, objective, never_empty)
        elif objective == "macro-f1":
            shifts = _shifts_for_one_label(scores, held, rarity)
        else:
            shifts = np.zeros(classes)
        return cls(objective, shifts.tolist(), fusion.multilabel, never_empty)

    @property
    def unshifted(self) -> Self:
        return replace(self, shifts=[0.0] * len(self.shifts))

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """[documents, classes]: the highest is the answer, and with several labels so is any above zero."""
        return scores + self.shifts

    def targets(self, scores: np.ndarray) -> np.ndarray:
        """The answers: class numbers, or with several labels 0 and 1 for each class."""
        margins = self.margins(scores)
        if not self.multilabel:
            return margins.argmax(1)
        if self.never_empty:
            _lift_the_best(margins)
        return (margins > 0).astype(np.int8)


def objective_of(config: Config, labels: np.ndarray) -> Objective:
    """What the settings ask for, or else what suits these targets."""
    if config.optimize != "auto":
        return config.optimize
    if config.class_weights:
        return "accuracy"
    if labels.ndim > 1:
        return "micro-f1"
    sizes = class_sizes(labels, 1)
    return "macro-f1" if sizes.max() >= DOMINANT * sizes.sum() else "accuracy"


def needs_rare_classes(objective: Objective, labels: np.ndarray) -> bool:
    """Whether the fit must see the smaller classes. With one label a row, micro F1 is accuracy."""
    return objective == "macro-f1" or (objective == "micro-f1" and labels.ndim > 1)


def _lift_the_best(margins: np.ndarray) -> None:
    margins[np.arange(len(margins)), margins.argmax(1)] = np.inf


def _f1(hits: np.ndarray, answers: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Micro and macro F1 for each shift, from [shifts, classes] counts and the classes' sizes."""
    totals = np.maximum(answers + sizes, 1e-9)
    return 2 * hits.sum(1) / totals.sum(1), (2 * hits / totals).mean(1)


def _smoothed(values: np.ndarray) -> np.ndarray:
    """A score for each of `SHIFTS`, as a weighted mean over its neighbours."""
    weights = np.exp(-0.5 * ((SHIFTS[:, None] - SHIFTS) / SMOOTHING) ** 2)
    return weights @ values / weights.sum(1) - SMALLER_SHIFT * np.abs(SHIFTS)


def _shifts_for_one_label(scores: np.ndarray, held: np.ndarray, rarity: np.ndarray) -> np.ndarray:
    """For macro F1. The rarest class gets one of `SHIFTS`, and the others less, in step with their rarity."""
    rows, classes = np.arange(len(held)), len(rarity)
    truth = (1 - TRUST) * np.exp(log_probabilities(scores, multilabel=False))
    truth[rows, held] += TRUST
    candidates = SHIFTS[:, None] * rarity / max(rarity.max(), 1)
    hits, answers = np.zeros((2, len(SHIFTS), classes))
    for number, shifts in enumerate(candidates):
        answer = (scores + shifts).argmax(1)
        hits[number] = np.bincount(answer, truth[rows, answer], classes)
        answers[number] = np.bincount(answer, minlength=classes)
    return candidates[_smoothed(_f1(hits, answers, truth.sum(0))[1]).argmax()]


def _shifts_for_several_labels(
    scores: np.ndarray, held: np.ndarray, rarity: np.ndarray, objective: Objective, never_empty: bool
) -> np.ndarray:
    truth = TRUST * held + (1 - TRUST) * np.exp(log_probabilities(scores, multilabel=True))
    values = []
    for slope in SLOPES:
        margins = scores + slope * rarity
        if never_empty:
            _lift_the_best(margins)
        first_passing = np.searchsorted(SHIFTS, -margins, side="right")  # the first shift that makes each an answer
        if objective == "accuracy":
            value = _share_of_right_rows(first_passing, held > 0)
        else:
            micro, macro = _f1(_passing(first_passing, truth), _passing(first_passing, None), truth.sum(0))
            value = micro + OTHER_F1 * macro if objective == "micro-f1" else macro + OTHER_F1 * micro
        values.append(_smoothed(value) - SMALLER_SHIFT * slope)
    slope_number, shift_number = np.unravel_index(np.argmax(values), (len(SLOPES), len(SHIFTS)))
    return SHIFTS[shift_number] + SLOPES[slope_number] * rarity


def _passing(first_passing: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """[shifts, classes]: the number, or the summed weights, of the documents that get the class under each shift."""
    columns = [
        np.bincount(first, None if weights is None else weights[:, number], len(SHIFTS) + 1)
        for number, first in enumerate(first_passing.T)
    ]
    return np.stack(columns, axis=1).cumsum(0)[:-1]


def _share_of_right_rows(first_passing: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    """For each shift. A row is right from when its last true class passes until its first false one does."""
    start = first_passing.max(1, where=is_true, initial=0)
    end = first_passing.min(1, where=~is_true, initial=len(SHIFTS))
    return np.array([np.mean((start <= number) & (number < end)) for number in range(len(SHIFTS))])

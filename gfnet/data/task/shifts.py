"""Searches for the shifts of the classes' scores under which the answers score best on held-out documents.

Few held-out documents have a rare class, so the shifts are not free: a class's shift is a common one plus a slope
times its rarity, and only those two numbers are searched for.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gfnet.config import Objective

STEP = 0.1  # between the shifts that are tried, in log-odds
SHIFTS = STEP * np.arange(-30, 61)
SLOPES = np.linspace(0, 1, 11)
BANDWIDTH = 0.3  # a shift is judged along with those this near, since a score's peaks are mostly chance
TRUST = 0.5  # a held-out label is blended with the model's probability, which has less noise
OTHER_F1 = 0.25  # one F1 is often flat near its maximum, and there the other decides
SMALLER_SHIFT = 1e-6  # and where all is flat, the smallest shift wins


def shifts_for_one_label(
    scores: np.ndarray, probabilities: np.ndarray, targets: np.ndarray, rarity: np.ndarray
) -> np.ndarray:
    """[classes], for macro F1. The rarest class gets one of `SHIFTS`, and the others less, in step with their rarity.

    Args:
        scores: [documents, classes].
        probabilities: [documents, classes], of those scores.
        targets: [documents] class numbers.
        rarity: [classes].
    """
    rows = np.arange(len(targets))
    classes = len(rarity)
    truth = (1 - TRUST) * probabilities
    truth[rows, targets] += TRUST

    candidates = SHIFTS[:, None] * rarity / max(rarity.max(), 1)
    hits = np.zeros((len(SHIFTS), classes))
    answers = np.zeros((len(SHIFTS), classes))
    for number, shifts in enumerate(candidates):
        answer = (scores + shifts).argmax(axis=1)
        hits[number] = np.bincount(answer, weights=truth[rows, answer], minlength=classes)
        answers[number] = np.bincount(answer, minlength=classes)
    _, macro_f1 = _f1(hits, answers, truth.sum(axis=0))
    return candidates[_smoothed(macro_f1).argmax()]


def shifts_for_several_labels(
    scores: np.ndarray,
    probabilities: np.ndarray,
    targets: np.ndarray,
    rarity: np.ndarray,
    objective: "Objective",
    never_empty: bool,
) -> np.ndarray:
    """[classes]: one of `SHIFTS`, plus one of `SLOPES` times each class's rarity.

    Args:
        scores: [documents, classes].
        probabilities: [documents, classes], of those scores.
        targets: [documents, classes] of 0 and 1.
        rarity: [classes].
        objective: the score to aim at.
        never_empty: whether a document's best class is an answer under every shift.
    """
    truth = TRUST * targets + (1 - TRUST) * probabilities
    values = np.empty((len(SLOPES), len(SHIFTS)))
    for number, slope in enumerate(SLOPES):
        margins = scores + slope * rarity
        if never_empty:
            margins = with_the_best_passing(margins)
        first_passing = np.searchsorted(SHIFTS, -margins, side="right")  # the first shift that makes each an answer
        if objective == "accuracy":
            value = _share_of_right_rows(first_passing, targets > 0)
        else:
            value = _blended_f1(first_passing, truth, objective)
        values[number] = _smoothed(value) - SMALLER_SHIFT * slope
    slope_number, shift_number = np.unravel_index(values.argmax(), values.shape)
    return SHIFTS[shift_number] + SLOPES[slope_number] * rarity


def with_the_best_passing(margins: np.ndarray) -> np.ndarray:
    """A copy of the margins [documents, classes] in which each document's highest passes any threshold."""
    lifted = margins.copy()
    rows = np.arange(len(margins))
    lifted[rows, margins.argmax(axis=1)] = np.inf
    return lifted


def _f1(hits: np.ndarray, answers: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Micro and macro F1 for each shift, from [shifts, classes] counts and the classes' sizes."""
    totals = np.maximum(answers + sizes, 1e-9)
    micro = 2 * hits.sum(axis=1) / totals.sum(axis=1)
    macro = (2 * hits / totals).mean(axis=1)
    return micro, macro


def _blended_f1(first_passing: np.ndarray, truth: np.ndarray, objective: "Objective") -> np.ndarray:
    """[shifts]: the F1 that is the objective, plus a little of the other."""
    hits = _count_passing(first_passing, truth)
    answers = _count_passing(first_passing, None)
    micro, macro = _f1(hits, answers, truth.sum(axis=0))
    if objective == "micro-f1":
        return micro + OTHER_F1 * macro
    return macro + OTHER_F1 * micro


def _smoothed(values: np.ndarray) -> np.ndarray:
    """A value for each of `SHIFTS`, as a Gaussian-weighted mean over its neighbours."""
    distances = (SHIFTS[:, None] - SHIFTS) / BANDWIDTH
    weights = np.exp(-0.5 * distances**2)
    means = weights @ values / weights.sum(axis=1)
    return means - SMALLER_SHIFT * np.abs(SHIFTS)


def _count_passing(first_passing: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """[shifts, classes]: the number, or the summed weights, of the documents that get the class under each shift."""
    columns = []
    for number, firsts in enumerate(first_passing.T):
        class_weights = None if weights is None else weights[:, number]
        columns.append(np.bincount(firsts, class_weights, minlength=len(SHIFTS) + 1))
    newly_passing = np.stack(columns, axis=1)[:-1]  # the last row has those that no shift lets pass
    return newly_passing.cumsum(axis=0)


def _share_of_right_rows(first_passing: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    """[shifts]: accuracy. A row is right from when its last true class passes until its first false one does."""
    start = first_passing.max(axis=1, where=is_true, initial=0)
    end = first_passing.min(axis=1, where=~is_true, initial=len(SHIFTS))
    shares = np.empty(len(SHIFTS))
    for number in range(len(SHIFTS)):
        is_right = (start <= number) & (number < end)
        shares[number] = is_right.mean()
    return shares

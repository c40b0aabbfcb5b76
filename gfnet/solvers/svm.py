"""Linear SVMs with a squared hinge, by dual coordinate descent (Hsieh et al., 2008), one class against the rest.

liblinear would copy the features, on one thread. This reads them where they are mapped, a class to a thread.
"""

import numpy as np
from numpy import ndarray

from gfnet.data.ragged import Ragged
from gfnet_kernels.compiling import compiled
from gfnet_kernels.threads import run_rows

TOLERANCE = 1e-4  # on the spread of the projected gradient
MAX_PASSES = 1000


@compiled(nogil=True, fastmath={"reassoc", "contract"})
def _descend(features: tuple, signs: ndarray, costs: ndarray, weights: ndarray) -> None:
    """The last weight is the bias. Rows that are far outside the margin sit out until the rest have settled."""
    values, terms, offsets, squares = features
    rows = len(signs)
    alphas, order, active, bar = np.zeros(rows), np.arange(rows), rows, np.inf
    np.random.seed(0)
    for _ in range(MAX_PASSES):
        np.random.shuffle(order[:active])
        highest, lowest, place = -np.inf, np.inf, 0
        while place < active:
            row, score = order[place], weights[-1]
            for entry in range(offsets[row], offsets[row + 1]):
                score += values[entry] * weights[np.uint32(terms[entry])]
            ridge = 0.5 / costs[int(signs[row] > 0)]
            slope = signs[row] * score - 1 + ridge * alphas[row]
            if alphas[row] == 0 and slope > bar:
                active -= 1
                order[place], order[active] = order[active], row
                continue
            projected = slope if alphas[row] > 0 else min(slope, 0)
            highest, lowest, place = max(highest, projected), min(lowest, projected), place + 1
            if projected != 0:
                change = max(-alphas[row], -slope / (squares[row] + 1 + ridge))
                alphas[row] += change
                weights[-1] += change * signs[row]
                for entry in range(offsets[row], offsets[row + 1]):
                    weights[np.uint32(terms[entry])] += change * signs[row] * values[entry]
        bar = highest if highest > 0 else np.inf
        if max(highest, 0) - min(lowest, 0) <= TOLERANCE:
            if active == rows:
                return
            active, bar = rows, np.inf


@compiled(nogil=True)
def _solve(first: int, last: int, features: tuple, members: tuple, costs: ndarray, solved: ndarray) -> None:
    for number in range(first, last):
        signs, weights = np.full(len(features[3]), -1, np.int8), np.zeros(solved.shape[1])
        signs[members[0][members[1][number] : members[1][number + 1]]] = 1
        _descend(features, signs, costs[number], weights)
        for term in range(len(weights)):
            solved[number, term] = weights[term]


def solve_svms(values: ndarray, terms: Ragged, width: int, members: Ragged, costs: ndarray) -> ndarray:
    """[classes, width + 1], from rows of unit or no length, each class's rows, and the costs [classes, 2].

    A class's costs are those of a mistake on the other rows and on its own.
    """
    solved = np.zeros((len(members), width + 1), np.float32)
    features, each = (values, terms.values, terms.offsets, (terms.lengths > 0).astype(np.int8)), 1 + len(values)
    run_rows(
        _solve, range(0, (len(members) + 1) * each, each), features, (members.values, members.offsets), costs, solved
    )
    return solved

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


def solve_svms(values: ndarray, terms: Ragged, width: int, members: Ragged, costs: ndarray) -> ndarray:
    """float32 [classes, width + 1]: each class's weights, followed by its bias.

    Args:
        values: [entries] of a sparse matrix, whose rows are of unit length or empty.
        terms: for each row, the columns of its entries.
        width: the number of columns.
        members: for each class, the rows that have it.
        costs: [classes, 2], of a mistake on a row that lacks the class, and on one that has it.
    """
    squared_norms = np.minimum(terms.lengths, 1).astype(np.int8)
    matrix = (values, terms.values, terms.offsets, squared_norms)
    solved = np.zeros((len(members), width + 1), np.float32)
    work_of_a_class = 1 + len(values)
    work_offsets = range(0, (len(members) + 1) * work_of_a_class, work_of_a_class)
    run_rows(_solve_classes, work_offsets, matrix, (members.values, members.offsets), costs, solved)
    return solved


@compiled(nogil=True)
def _solve_classes(first: int, last: int, matrix: tuple, members: tuple, costs: ndarray, solved: ndarray) -> None:
    """Fills the rows `first` to `last` of `solved`."""
    member_rows, member_offsets = members
    _, _, _, squared_norms = matrix
    for number in range(first, last):
        positives = member_rows[member_offsets[number] : member_offsets[number + 1]]
        signs = np.full(len(squared_norms), -1, np.int8)
        signs[positives] = 1
        weights = np.zeros(solved.shape[1])
        _descend(matrix, signs, costs[number], weights)
        for term in range(len(weights)):
            solved[number, term] = weights[term]


@compiled(nogil=True, fastmath={"reassoc", "contract"})
def _descend(matrix: tuple, signs: ndarray, costs: ndarray, weights: ndarray) -> None:
    """Solves one SVM into `weights`, whose last entry is the bias. `signs` [rows] are the labels, as -1 and 1.

    Each row has a dual variable, alpha, and a pass minimises over one alpha at a time. Rows that are far outside the
    margin sit out until the rest have settled, which the paper calls shrinking.
    """
    values, terms, offsets, squared_norms = matrix
    rows = len(signs)
    alphas = np.zeros(rows)
    order = np.arange(rows)  # the active rows come first
    active = rows
    shrink_above = np.inf
    np.random.seed(0)
    for _ in range(MAX_PASSES):
        np.random.shuffle(order[:active])
        highest = -np.inf  # of this pass's projected gradients
        lowest = np.inf
        index = 0
        while index < active:
            row = order[index]
            sign = signs[row]
            score = weights[-1]
            for entry in range(offsets[row], offsets[row + 1]):
                score += values[entry] * weights[np.uint32(terms[entry])]  # unsigned, to skip a check for negatives
            cost = costs[1] if sign > 0 else costs[0]
            ridge = 0.5 / cost
            gradient = sign * score - 1 + ridge * alphas[row]

            if alphas[row] == 0 and gradient > shrink_above:
                active -= 1
                order[index] = order[active]
                order[active] = row
                continue
            index += 1

            projected = gradient if alphas[row] > 0 else min(gradient, 0)
            highest = max(highest, projected)
            lowest = min(lowest, projected)
            if projected != 0:
                curvature = squared_norms[row] + 1 + ridge  # the 1 is the bias's
                change = max(-alphas[row], -gradient / curvature)
                alphas[row] += change
                weights[-1] += change * sign
                for entry in range(offsets[row], offsets[row + 1]):
                    weights[np.uint32(terms[entry])] += change * sign * values[entry]

        shrink_above = highest if highest > 0 else np.inf
        spread = max(highest, 0) - min(lowest, 0)
        if spread <= TOLERANCE:
            if active == rows:
                return
            active = rows
            shrink_above = np.inf

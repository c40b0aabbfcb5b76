"""A linear SVM for each class against all others, with the classes shared out among the ranks."""

import numpy as np

from gfnet.config import LexicalSettings
from gfnet.data.labels import class_sizes
from gfnet.data.ragged import Ragged
from gfnet.data.task import task_of
from gfnet.distributed import Ranks
from gfnet.solvers.svm import solve_svms


def fit_one_vs_rest(
    values: np.ndarray,
    columns: Ragged,
    labels: np.ndarray,
    shape: tuple[int, int],
    settings: LexicalSettings,
    ranks: Ranks,
) -> tuple[np.ndarray, np.ndarray]:
    """All ranks call this together, and get the same weights [features, classes] and biases [classes].

    Args:
        values: the entries of the sparse matrix [documents, features], row by row.
        columns: each document's features, in the same order.
        labels: the documents' targets.
        shape: the numbers of features and of classes.
        settings: give the penalty, and how far rare classes are weighed up.
        ranks: of the run.
    """
    features, classes = shape
    task = task_of(labels)
    is_binary = classes == 2 and not task.multilabel  # then one class's SVM is the mirror of the other's

    sizes = np.maximum(1, class_sizes(labels, classes))
    member_weights = (sizes.mean() / sizes) ** settings.balance
    rest_weights = np.full(classes, member_weights[0] if is_binary else 1)
    costs = settings.c * np.stack([rest_weights, member_weights], axis=1)

    to_solve = np.array([1]) if is_binary else np.arange(classes)
    local = to_solve[ranks.rank :: ranks.size]
    members = Ragged.of(np.flatnonzero(task.has_class(labels, number)).tolist() for number in local)
    solutions = np.zeros((classes, features + 1), np.float32)
    solutions[local] = solve_svms(values, columns, features, members, costs[local])
    solutions = ranks.all_reduce_array(solutions)
    if is_binary:
        solutions = np.outer([-0.5, 0.5], solutions[1])
    return solutions[:, :-1].T, solutions[:, -1]

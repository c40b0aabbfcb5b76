"""Labels as users write them, and as the targets that training reads.

Targets are class numbers [rows], or for a multi-label corpus 0 and 1 in [rows, classes]. The functions on targets
tell the task from that shape, for callers that have no `Task` at hand.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gfnet.data.task import UNLABELLED as UNLABELLED
from gfnet.data.task import Label as Label
from gfnet.data.task import task_named, task_of
from gfnet.errors import GfnetError
from gfnet.text import folded

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
FRACTION = re.compile(r"[.,]\d*[1-9]|e-", re.IGNORECASE)
MOST_RATINGS = 11  # as from 0 to 5 stars in halves


def classes_in(label: Label) -> tuple[str, ...]:
    """The classes that a label names, whether it is one name or a tuple of them."""
    return (label,) if isinstance(label, str) else label


def count_classes(labels: Iterable[Label | None]) -> Counter[str]:
    """How many of the labels name each class. A label of None names none."""
    sizes: Counter[str] = Counter()
    for label, rows in Counter(labels).items():
        if label is not None:
            for name in classes_in(label):
                sizes[name] += rows
    return sizes


def lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Groups of class names that differ only in case, spacing or a final full stop."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        without_spaces = "".join(folded(name).split())
        spellings[without_spaces.rstrip(".")].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def measurements_among(sizes: Mapping[str, int]) -> list[str]:
    """Up to two examples if the labels look like measurements, and otherwise none.

    Measurements are numbers with fractions that seldom repeat, or that take more values than a rating does. A column
    of them may have some other values, such as "n/a".

    Args:
        sizes: the number of rows of each class.
    """
    numbers = [name for name in sizes if NUMBER.fullmatch(name)]
    are_numbers = len(numbers) >= 0.9 * len(sizes)
    are_many = len(numbers) > MOST_RATINGS
    seldom_repeat = 2 * len(sizes) > sum(sizes.values())
    if are_numbers and (are_many or seldom_repeat):
        fractions = sorted(filter(FRACTION.search, numbers))
        return fractions[:2]
    return []


def to_targets(labels: Sequence[Label | None], classes: Sequence[str]) -> np.ndarray:
    """The targets of these labels, which are multi-label if the labels are tuples. None becomes `UNLABELLED`.

    Example:
        >>> to_targets(["spam", None, "ham"], ["ham", "spam"]).tolist()
        [1, -1, 0]
    """
    has_tuples = any(isinstance(label, tuple) for label in labels)
    return task_named(multilabel=has_tuples).to_targets(labels, classes)


def to_labels(targets: np.ndarray, classes: Sequence[str]) -> list[Label]:
    """The labels of these targets, none of which is `UNLABELLED`."""
    return task_of(targets).to_labels(targets, classes)


def is_labelled(targets: np.ndarray) -> np.ndarray:
    """bool [rows]: whether each row has a label."""
    return task_of(targets).is_labelled(targets)


def class_sizes(targets: np.ndarray, classes: int) -> np.ndarray:
    """[classes]: how many rows have each class."""
    return task_of(targets).class_sizes(targets, classes)


def strata_of(targets: np.ndarray) -> np.ndarray:
    """[rows]: each row's class, or its rarest one. A row with none, or without a label, gets a number below zero."""
    return task_of(targets).strata(targets)


def log_weights(weights: str | Mapping[str, float] | None, targets: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """[classes]: what weighing each class's rows adds to its logit, at the optimum of the weighted loss.

    Args:
        weights: the `class_weights` setting: `"balanced"`, a weight for some classes, or None.
        targets: of the whole corpus.
        classes: their names.
    """
    if isinstance(weights, str):
        return task_of(targets).balancing_bias(targets, len(classes))
    weights = weights or {}
    unknown = sorted(set(weights) - set(classes))
    if unknown:
        raise GfnetError(f"class_weights names {unknown[0]!r}, which is no class; they include {classes[0]!r}")
    return np.log([weights.get(name, 1.0) for name in classes])

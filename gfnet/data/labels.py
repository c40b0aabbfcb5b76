"""Labels as users write them, and as the arrays that training reads.

Targets are class numbers [rows], or for a multi-label corpus 0 and 1 in [rows, classes].
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gfnet.errors import GfnetError
from gfnet.text import folded

Label = str | tuple[str, ...]  # in a multi-label corpus each is a sorted tuple, which may be empty
UNLABELLED = -1
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
FRACTION = re.compile(r"[.,]\d*[1-9]|e-", re.IGNORECASE)
MOST_RATINGS = 11  # as from 0 to 5 stars in halves


def classes_in(label: Label) -> tuple[str, ...]:
    return (label,) if isinstance(label, str) else label


def count_classes(labels: Iterable[Label | None]) -> Counter[str]:
    return Counter(name for label in labels if label is not None for name in classes_in(label))


def lookalikes(classes: Iterable[str]) -> list[list[str]]:
    """Groups that differ only in case, spacing or a final full stop."""
    spellings = defaultdict(list)
    for name in sorted(classes):
        spellings["".join(folded(name).split()).rstrip(".")].append(name)
    return [alike for alike in spellings.values() if len(alike) > 1]


def measurements_among(sizes: Mapping[str, int]) -> list[str]:
    """Two of the labels, if they are numbers with fractions that seldom repeat or take more values than a rating does.

    A column of measurements may have some other values, such as "n/a".
    """
    numbers = [name for name in sizes if NUMBER.fullmatch(name)]
    fractions = sorted(filter(FRACTION.search, numbers))
    is_numeric = len(numbers) >= 0.9 * len(sizes)
    are_many = len(numbers) > MOST_RATINGS or 2 * len(sizes) > sum(sizes.values())
    return fractions[:2] if is_numeric and are_many else []


def to_targets(labels: Sequence[Label | None], classes: Sequence[str]) -> np.ndarray:
    numbers: dict[object, int] = {None: UNLABELLED} | {name: number for number, name in enumerate(classes)}
    if not any(isinstance(label, tuple) for label in labels):
        return np.array([numbers[label] for label in labels], np.int64)
    targets = np.zeros((len(labels), len(classes)), np.int8)
    for row, label in enumerate(labels):
        if label is None:
            targets[row] = UNLABELLED
        else:
            targets[row, [numbers[name] for name in label]] = 1
    return targets


def to_labels(targets: np.ndarray, classes: Sequence[str]) -> list[Label]:
    if targets.ndim == 1:
        return [classes[number] for number in targets]
    return [tuple(classes[number] for number in np.flatnonzero(row).tolist()) for row in targets]


def is_labelled(targets: np.ndarray) -> np.ndarray:
    return (targets if targets.ndim == 1 else targets[:, 0]) != UNLABELLED


def class_sizes(targets: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(targets[targets >= 0], minlength=classes) if targets.ndim == 1 else (targets > 0).sum(0)


def strata_of(targets: np.ndarray) -> np.ndarray:
    """Each row's class, or its rarest one. A row with none, or without a label, gets a number below zero."""
    if targets.ndim == 1:
        return targets
    order = np.argsort(class_sizes(targets, targets.shape[1]), kind="stable")
    rarest = targets[:, order].argmax(1)
    return np.where(targets.max(1) > 0, order[rarest], -2 - targets[:, 0])


def log_weights(weights: str | Mapping[str, float] | None, targets: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """What weighing each class's rows adds to its logit, at the optimum of the weighted loss."""
    if isinstance(weights, str):
        sizes = np.maximum(1, class_sizes(targets, len(classes)))
        others = sizes.mean() if targets.ndim == 1 else np.maximum(1, is_labelled(targets).sum() - sizes)
        return np.log(others / sizes)
    if unknown := sorted(set(weights or ()) - set(classes)):
        raise GfnetError(f"class_weights names {unknown[0]!r}, which is no class; they include {classes[0]!r}")
    return np.log([(weights or {}).get(name, 1.0) for name in classes])

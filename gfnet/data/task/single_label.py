"""The task in which each document has exactly one class."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy  # which loads `scipy.special` only on first use

from gfnet.data.task.base import UNLABELLED, Label, Smoothing, Task
from gfnet.data.task.shifts import shifts_for_one_label

if TYPE_CHECKING:
    from torch import Tensor

    from gfnet.config import Objective

DOMINANT = 0.9  # a class with this share of the documents makes accuracy say little


class SingleLabel(Task):
    """A softmax over the classes. Targets are class numbers, int64 [documents], and a case is a document."""

    multilabel = False
    has_offsets = False

    def to_targets(self, labels: Sequence[Label | None], classes: Sequence[str]) -> np.ndarray:
        numbers: dict[Label | None, int] = {name: number for number, name in enumerate(classes)}
        numbers[None] = UNLABELLED
        return np.array([numbers[label] for label in labels], np.int64)

    def to_labels(self, targets: np.ndarray, classes: Sequence[str]) -> list[Label]:
        return [classes[number] for number in targets]

    def is_labelled(self, targets: np.ndarray) -> np.ndarray:
        return targets != UNLABELLED

    def has_class(self, targets: np.ndarray, class_number: int) -> np.ndarray:
        return targets == class_number

    def class_sizes(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return np.bincount(targets[targets >= 0], minlength=classes)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def balancing_bias(self, targets: np.ndarray, classes: int) -> np.ndarray:
        sizes = np.maximum(1, self.class_sizes(targets, classes))
        return np.log(sizes.mean() / sizes)

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(logits, targets, reduction="sum")

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.log_softmax(scores, axis=1)

    def log_likelihoods(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.log_probabilities(scores), targets[:, None], axis=1)

    def likeliest(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def outcomes(self, classes: int) -> int:
        return classes

    def smoothed_loss(self, scores: np.ndarray, targets: np.ndarray, smoothing: Smoothing) -> tuple[float, np.ndarray]:
        smoothed = np.full(scores.shape, smoothing.floor)
        smoothed[np.arange(len(scores)), targets] += smoothing.bonus
        log_probabilities = self.log_probabilities(scores)
        loss = -(smoothed * log_probabilities).sum()
        return loss, np.exp(log_probabilities) - smoothed

    def loss_of_guessing(self, targets: np.ndarray, classes: int) -> float:
        return np.log(classes)

    def usual_objective(self, targets: np.ndarray) -> "Objective":
        sizes = self.class_sizes(targets, classes=1)
        if sizes.max() >= DOMINANT * sizes.sum():
            return "macro-f1"
        return "accuracy"

    def needs_rare_classes(self, objective: "Objective") -> bool:
        return objective == "macro-f1"  # with one label a document, micro F1 is accuracy

    def forbids_empty_answers(self, targets: np.ndarray) -> bool:
        return False

    def fit_shifts(
        self, scores: np.ndarray, targets: np.ndarray, rarity: np.ndarray, objective: "Objective", never_empty: bool
    ) -> np.ndarray:
        if objective != "macro-f1":  # the likeliest class is already the best answer
            return np.zeros(len(rarity))
        return shifts_for_one_label(scores, self.probabilities(scores), targets, rarity)

    def answer(self, margins: np.ndarray, never_empty: bool) -> np.ndarray:
        return self.likeliest(margins)

    def log_odds(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        rivals = np.delete(scores, class_number, axis=1)
        return scores[:, class_number] - scipy.special.logsumexp(rivals, axis=1)

    def rival_weights(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        rivals = scores.copy()
        rivals[class_number] = -np.inf
        return scipy.special.softmax(rivals)

    def claims(self, is_answered: np.ndarray) -> np.ndarray:
        return is_answered

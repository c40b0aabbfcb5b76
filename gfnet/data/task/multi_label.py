"""The task in which each document has any number of classes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy  # which loads `scipy.special` only on first use

from gfnet.data.task.base import UNLABELLED, Label, Smoothing, Task
from gfnet.data.task.shifts import shifts_for_several_labels, with_the_best_passing

if TYPE_CHECKING:
    from torch import Tensor

    from gfnet.config import Objective

NO_CLASS = -2  # the stratum of a document that is labelled, with none of the classes


class MultiLabel(Task):
    """A sigmoid for each class. Targets are 0 and 1, int8 [documents, classes], and each of them is a case."""

    multilabel = True
    has_offsets = True

    def to_targets(self, labels: Sequence[Label | None], classes: Sequence[str]) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(classes)}
        targets = np.zeros((len(labels), len(classes)), np.int8)
        for row, label in enumerate(labels):
            if label is None:
                targets[row] = UNLABELLED
            else:
                columns = [numbers[name] for name in label]
                targets[row, columns] = 1
        return targets

    def to_labels(self, targets: np.ndarray, classes: Sequence[str]) -> list[Label]:
        labels: list[Label] = []
        for row in targets:
            numbers = np.flatnonzero(row).tolist()
            labels.append(tuple(classes[number] for number in numbers))
        return labels

    def is_labelled(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0] != UNLABELLED

    def has_class(self, targets: np.ndarray, class_number: int) -> np.ndarray:
        return targets[:, class_number] > 0

    def class_sizes(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return np.count_nonzero(targets > 0, axis=0)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        sizes = self.class_sizes(targets, targets.shape[1])
        rarest_first = np.argsort(sizes, kind="stable")
        strata = rarest_first[targets[:, rarest_first].argmax(axis=1)]
        strata[targets.max(axis=1) == 0] = NO_CLASS
        strata[~self.is_labelled(targets)] = UNLABELLED
        return strata

    def balancing_bias(self, targets: np.ndarray, classes: int) -> np.ndarray:
        positives = np.maximum(1, self.class_sizes(targets, classes))
        labelled = np.count_nonzero(self.is_labelled(targets))
        negatives = np.maximum(1, labelled - positives)
        return np.log(negatives / positives)

    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.binary_cross_entropy_with_logits(logits, targets.to(logits), reduction="sum")

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scipy.special.log_expit(scores)

    def log_likelihoods(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return scipy.special.log_expit(np.where(targets, scores, -scores))

    def likeliest(self, scores: np.ndarray) -> np.ndarray:
        return (scores > 0).astype(np.int8)

    def outcomes(self, classes: int) -> int:
        return 2

    def smoothed_loss(self, scores: np.ndarray, targets: np.ndarray, smoothing: Smoothing) -> tuple[float, np.ndarray]:
        smoothed = smoothing.floor + smoothing.bonus * targets
        # t log p + (1 − t) log(1 − p), where log(1 − p) = log p − score
        log_likelihoods = self.log_probabilities(scores) - (1 - smoothed) * scores
        return -log_likelihoods.sum(), scipy.special.expit(scores) - smoothed

    def loss_of_guessing(self, targets: np.ndarray, classes: int) -> float:
        smoothing = self.smoothing(targets, classes)
        yes = smoothing.floor + smoothing.bonus * targets.mean()
        no = 1 - yes
        return -scipy.special.xlogy(yes, yes) - scipy.special.xlogy(no, no)

    def usual_objective(self, targets: np.ndarray) -> "Objective":
        return "micro-f1"

    def needs_rare_classes(self, objective: "Objective") -> bool:
        return objective != "accuracy"

    def forbids_empty_answers(self, targets: np.ndarray) -> bool:
        labelled = targets[self.is_labelled(targets)]
        return bool(labelled.any(axis=1).all())

    def fit_shifts(
        self, scores: np.ndarray, targets: np.ndarray, rarity: np.ndarray, objective: "Objective", never_empty: bool
    ) -> np.ndarray:
        probabilities = self.probabilities(scores)
        return shifts_for_several_labels(scores, probabilities, targets, rarity, objective, never_empty)

    def answer(self, margins: np.ndarray, never_empty: bool) -> np.ndarray:
        if never_empty:
            margins = with_the_best_passing(margins)
        return self.likeliest(margins)

    def log_odds(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        return scores[:, class_number]

    def rival_weights(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        return np.zeros(len(scores))

    def claims(self, is_answered: np.ndarray) -> np.ndarray:
        return np.ones_like(is_answered)  # leaving a class out says that the document lacks it

"""Turns the fusion's scores into answers, in the way that scores best on held-out documents.

The likeliest label is the best answer only for accuracy. F1 gains from answering with a class that is less likely,
and more so if it is rare. So each class's score gets a shift before the answer is read off. The probabilities stay
as they are. The task searches for the shifts, in `gfnet.data.task.shifts`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gfnet.config import Config, Objective
from gfnet.data.task import Task, task_named, task_of
from gfnet.solvers.fusion import Fusion


@dataclass(frozen=True)
class Decision:
    """How a model's scores become its answers. Its fields are stored in a model's `gfnet.json`.

    Attributes:
        objective: the score that the answers aim at.
        shifts: [classes], added to the scores.
        multilabel: names the task.
        never_empty: whether, of several labels, the best is given even if none passes.

    Example:
        >>> Decision("macro-f1", [0.0, 1.5], multilabel=False).targets(np.array([[1.0, 0.0]])).tolist()
        [1]
    """

    objective: Objective
    shifts: list[float]
    multilabel: bool
    never_empty: bool = False

    @classmethod
    def plain(cls, classes: int, multilabel: bool) -> Self:
        """The decision that answers with the likeliest labels."""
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
        task = fusion.task
        classes = scores.shape[1]
        objective = objective_of(config, labels)
        never_empty = task.forbids_empty_answers(labels)
        if config.optimize == "auto" and config.class_weights:  # the user has already said how to trade the classes
            return cls(objective, [0.0] * classes, task.multilabel, never_empty)

        sizes = np.maximum(1, task.class_sizes(labels, classes))
        rarity = np.log(sizes.max() / sizes)
        is_never_held_out = task.class_sizes(held, classes) == 0
        rarity[is_never_held_out] = 0  # nothing shows that answering with such a class pays
        unweighted_scores = scores - fusion.class_bias
        shifts = task.fit_shifts(unweighted_scores, held, rarity, objective, never_empty)
        return cls(objective, shifts.tolist(), task.multilabel, never_empty)

    @property
    def task(self) -> Task:
        """The task that the decision was fitted for."""
        return task_named(self.multilabel)

    @property
    def unshifted(self) -> Self:
        """The same decision with every shift at zero."""
        return replace(self, shifts=[0.0] * len(self.shifts))

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """[documents, classes]: the shifted scores. The highest is an answer, or with several labels any above zero."""
        return scores + self.shifts

    def targets(self, scores: np.ndarray) -> np.ndarray:
        """The answers for scores [documents, classes]: class numbers, or with several labels 0 and 1 for each class."""
        return self.task.answer(self.margins(scores), self.never_empty)


def objective_of(config: Config, labels: np.ndarray) -> Objective:
    """The score that the settings ask for, or else the one that suits these targets."""
    if config.optimize != "auto":
        return config.optimize
    if config.class_weights:
        return "accuracy"
    return task_of(labels).usual_objective(labels)


def needs_rare_classes(objective: Objective, labels: np.ndarray) -> bool:
    """Whether aiming at the objective, with targets like these, needs held-out documents of the smaller classes."""
    return task_of(labels).needs_rare_classes(objective)

"""What every task must answer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from gfnet.config import Objective

Label = str | tuple[str, ...]  # in a multi-label corpus each is a sorted tuple, which may be empty
UNLABELLED = -1  # in the targets, the whole row of a document without a label


class Smoothing(NamedTuple):
    """Label smoothing: every outcome's target is `floor`, and the true outcome's is `floor + bonus`."""

    floor: float
    bonus: float


@dataclass(frozen=True)
class Task(ABC):
    """Owns everything that depends on how many labels a document may have.

    *Labels* are class names, as users write them. *Targets* are the same as an array, in a form that each task
    chooses. *Scores* are logits [documents, classes]. A *case* is one question with one true outcome.

    Attributes:
        multilabel: names the task in saved models.
        has_offsets: whether adding one number to all of a document's scores changes its probabilities.

    Example:
        >>> from gfnet.data.task import SingleLabel
        >>> task = SingleLabel()
        >>> task.to_labels(task.likeliest(np.array([[0.0, 2.0]])), ["ham", "spam"])
        ['spam']
    """

    multilabel: ClassVar[bool]
    has_offsets: ClassVar[bool]

    # Targets

    @abstractmethod
    def to_targets(self, labels: Sequence[Label | None], classes: Sequence[str]) -> np.ndarray:
        """The targets of these labels. A label of None becomes `UNLABELLED`."""

    @abstractmethod
    def to_labels(self, targets: np.ndarray, classes: Sequence[str]) -> list[Label]:
        """The labels of these targets, none of which is `UNLABELLED`."""

    @abstractmethod
    def is_labelled(self, targets: np.ndarray) -> np.ndarray:
        """bool [documents]: whether each document has a label."""

    @abstractmethod
    def has_class(self, targets: np.ndarray, class_number: int) -> np.ndarray:
        """bool [documents]: which have that class."""

    @abstractmethod
    def class_sizes(self, targets: np.ndarray, classes: int) -> np.ndarray:
        """[classes]: how many documents have each class."""

    @abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """[documents]: each document's class, or its rarest one. Below zero for a document that has none."""

    @abstractmethod
    def balancing_bias(self, targets: np.ndarray, classes: int) -> np.ndarray:
        """[classes]: what to add to the scores so that the classes count as equally common."""

    # Probabilities and losses

    @abstractmethod
    def loss(self, logits: "Tensor", targets: "Tensor") -> "Tensor":
        """The cross-entropy of logits [documents, classes], summed over the documents."""

    @abstractmethod
    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """[documents, classes]: the log of the probability that each document has each class."""

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """[documents, classes]: the probability that each document has each class."""
        return np.exp(self.log_probabilities(scores))

    @abstractmethod
    def log_likelihoods(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[documents, cases of a document]: the log of the probability of each case's true outcome."""

    @abstractmethod
    def likeliest(self, scores: np.ndarray) -> np.ndarray:
        """The targets that are more likely than any others."""

    def accuracy_and_loss(self, scores: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
        """The share of documents whose likeliest labels are all right, and the cross-entropy for each document."""
        documents = len(targets)
        is_right = self.likeliest(scores) == targets
        accuracy = is_right.reshape(documents, -1).all(axis=1).mean()
        loss = -self.log_likelihoods(scores, targets).sum(dtype=float) / documents
        return float(accuracy), float(loss)

    # Fitting the fusion

    @abstractmethod
    def outcomes(self, classes: int) -> int:
        """How many outcomes one case has."""

    def smoothing(self, targets: np.ndarray, classes: int) -> Smoothing:
        """As much as one more case would give, so that targets which are all met do not claim certainty."""
        cases = targets.size
        return Smoothing(floor=1 / self.outcomes(classes) / (cases + 1), bonus=cases / (cases + 1))

    @abstractmethod
    def smoothed_loss(self, scores: np.ndarray, targets: np.ndarray, smoothing: Smoothing) -> tuple[float, np.ndarray]:
        """The summed cross-entropy against smoothed targets, and its gradient [documents, classes] by the scores."""

    @abstractmethod
    def loss_of_guessing(self, targets: np.ndarray, classes: int) -> float:
        """The smoothed loss, for each case, of the best scores that are the same for every document and class."""

    # Deciding

    @abstractmethod
    def usual_objective(self, targets: np.ndarray) -> "Objective":
        """The score that suits these targets, for a user who has named none."""

    @abstractmethod
    def needs_rare_classes(self, objective: "Objective") -> bool:
        """Whether aiming at the objective needs held-out documents of the smaller classes."""

    @abstractmethod
    def forbids_empty_answers(self, targets: np.ndarray) -> bool:
        """Whether an answer could have no class, although every labelled document here has one."""

    @abstractmethod
    def fit_shifts(
        self, scores: np.ndarray, targets: np.ndarray, rarity: np.ndarray, objective: "Objective", never_empty: bool
    ) -> np.ndarray:
        """[classes]: what to add to the scores, so that the answers do best on the objective.

        Args:
            scores: [documents, classes], of held-out documents.
            targets: of those documents.
            rarity: [classes], the log of the largest class's size over each class's.
            objective: the score to aim at.
            never_empty: as `answer` will be given.
        """

    @abstractmethod
    def answer(self, margins: np.ndarray, never_empty: bool) -> np.ndarray:
        """The targets that shifted scores stand for. With `never_empty`, each document gets its best class at least."""

    # Explaining and reporting

    @abstractmethod
    def log_odds(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        """[documents]: the log-odds that each document has that class."""

    @abstractmethod
    def rival_weights(self, scores: np.ndarray, class_number: int) -> np.ndarray:
        """[classes]: by how much that class's log-odds fall as each other score rises, at one document's scores."""

    @abstractmethod
    def claims(self, is_answered: np.ndarray) -> np.ndarray:
        """bool [documents, classes]: the classes of which the answers say something that may be right or wrong."""

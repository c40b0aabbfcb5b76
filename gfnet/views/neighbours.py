"""The neighbours view, which learns from unlabelled texts through the edges between similar documents.

1. The kernel view's regression guesses the classes of the unlabelled documents.
2. Each of those listens to its nearest neighbours, which send their labels or their latest guesses.
3. A second regression learns from the labels and those guesses together. It is all that a new text meets.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gfnet.data.labels import is_labelled
from gfnet.graphs.spreading import balance, spread
from gfnet.solvers.ridge import Ridge, fit_ridge
from gfnet.views.kernel import KernelTraining
from gfnet.views.layers import logits_of_estimates
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet, evenly

LEAST_UNLABELLED = 0.1  # for each labelled row; with fewer, this view would only repeat the kernel view
BOLDNESS = 2.0  # a regression's estimates are damped, so its logits are scaled by this


@register_view("neighbours")
class NeighbourTraining(KernelTraining):
    """Its rows are the labelled documents, followed by the unlabelled ones."""

    @classmethod
    def lacks(cls, classes: Sequence[str], targets: np.ndarray) -> str | None:
        labelled = np.count_nonzero(is_labelled(targets))
        if len(targets) - labelled < LEAST_UNLABELLED * labelled:
            return "one unlabelled text for every ten labelled ones"
        return None

    def choose_rows(self, data: TrainingSet) -> np.ndarray:
        most = self.config.neighbours.documents
        labelled = data.some_labelled(max(most // 2, most - len(data.unlabelled)))
        return np.concatenate([labelled, evenly(data.unlabelled, most - len(labelled))])

    def regress(self, keys: Tensor, data: TrainingSet) -> Ridge:
        settings = self.config.neighbours
        count = int(is_labelled(data.labels[self.rows]).sum())
        labels = data.indicators(self.rows[:count])
        teacher = self.regress_labels(keys[:count], self.rows[:count], data)
        estimates = teacher.estimate_many(keys[count:])

        logits = logits_of_estimates(estimates, data.task.multilabel)
        guesses = logits.sigmoid() if data.task.multilabel else (BOLDNESS * logits).softmax(1)
        listeners = count + np.flatnonzero(data.partition.owns(self.rows[count:]))
        beliefs = spread(keys, torch.cat([labels, guesses]), listeners, settings, self.implementation, data.ranks)
        if not data.task.multilabel:
            beliefs[count:] = balance(beliefs[count:], teacher.base, estimates.mean(0), count)
        return fit_ridge(keys, beliefs, teacher.sharpness, settings.penalty, data.ranks)

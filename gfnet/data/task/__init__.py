"""The kind of question that a corpus asks: one label for each document, or any number of them.

A `Task` owns everything that depends on that kind, from the loss to the answer. It imports without torch.
"""

import numpy as np

from gfnet.data.task.base import UNLABELLED, Label, Smoothing, Task
from gfnet.data.task.multi_label import MultiLabel
from gfnet.data.task.single_label import SingleLabel

__all__ = ["UNLABELLED", "Label", "MultiLabel", "SingleLabel", "Smoothing", "Task", "task_named", "task_of"]


def task_named(multilabel: bool) -> Task:
    """The task that a saved model records."""
    return MultiLabel() if multilabel else SingleLabel()


def task_of(targets: np.ndarray) -> Task:
    """The task that these targets belong to: [documents] class numbers, or [documents, classes] of 0 and 1."""
    return task_named(multilabel=targets.ndim > 1)

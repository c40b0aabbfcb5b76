"""Accuracy, precision, recall and F1, overall, by class and by view, and whether two models differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gfnet.analysis.ranking import AveragePrecision
from gfnet.data.labels import Label, classes_in, count_classes
from gfnet.model.model import Model
from gfnet.views.ensemble import Logits

MEASURES = ("precision", "recall", "f1")
SUMMARY = ("accuracy", "macro_precision", "macro_recall", "macro_f1")


def score(truth: Sequence[Label], predicted: Sequence[Label]) -> dict[str, Any]:
    """The scores of some answers: those in `SUMMARY`, `micro_f1`, and each class's `MEASURES` under `classes`.

    The macro averages run over the classes that are true or predicted for some row. With several labels a row,
    accuracy asks for all of them, and micro F1 counts each.

    Example:
        >>> score(["a", "a", "b", "b"], ["a", "b", "b", "b"])["classes"]["a"]["recall"]
        0.5
    """
    right_rows = 0
    hits: Counter[str] = Counter()
    for label, answer in zip(truth, predicted, strict=True):
        true_classes = set(classes_in(label))
        answered_classes = set(classes_in(answer))
        for name in true_classes & answered_classes:
            hits[name] += 1
        if true_classes == answered_classes:
            right_rows += 1

    sizes = count_classes(truth)
    answers = count_classes(predicted)
    classes = {}
    for name in sorted(sizes | answers):
        classes[name] = {
            "precision": hits[name] / max(1, answers[name]),
            "recall": hits[name] / max(1, sizes[name]),
            "f1": 2 * hits[name] / (answers[name] + sizes[name]),
            "rows": sizes[name],
        }

    scores: dict[str, Any] = {"accuracy": right_rows / len(truth)}
    for measure in MEASURES:
        scores[f"macro_{measure}"] = _mean([class_scores[measure] for class_scores in classes.values()])
    scores["micro_f1"] = 2 * hits.total() / max(1, answers.total() + sizes.total())
    scores["classes"] = classes
    return scores


def paired_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """How much more accurate the first model is than the second, and the two ends of a 95% interval.

    Both the choice of test rows and the seeds count as chance.

    Args:
        first: bool [seeds, rows], whether the first model is right.
        second: the same of the second.
    """
    gains = first.astype(float) - second
    seeds, rows = gains.shape
    mean = gains.mean()
    if rows < 2:
        return mean, -1.0, 1.0
    variance = gains.mean(axis=0).var(ddof=1) / rows
    if seeds > 1:
        variance += gains.mean(axis=1).var(ddof=1) / seeds
    margin = stdtrit(rows - 1, 0.975) * np.sqrt(variance)  # by Student's t
    return mean, mean - margin, mean + margin


def indicators(labels: Sequence[Label], classes: Sequence[str]) -> np.ndarray:
    """bool [rows, classes]: whether the row has that class. A label that is none of the classes is left out."""
    numbers = {name: number for number, name in enumerate(classes)}
    has_class = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        for name in classes_in(label):
            if name in numbers:
                has_class[row, numbers[name]] = True
    return has_class


def score_model(model: Model, logits: Logits | Iterable[Logits], truth: Sequence[Label]) -> dict[str, Any]:
    """What `score` gives for the model's answers, with average precisions, and each view's scores under `views`.

    A view answers with its likeliest labels, since the decision suits only the sum of the views.

    Args:
        model: gives the fusion, the decision and the classes.
        logits: by view, [rows, heads, classes], whole or in consecutive batches.
        truth: each row's label. One that the model does not know counts as missed.
    """
    task = model.fusion.task
    unshifted = model.decision.unshifted
    batches = [logits] if isinstance(logits, dict) else logits
    answers: list[Label] = []
    view_answers: dict[str, list[Label]] = defaultdict(list)
    with TemporaryFile() as file:
        ranking = AveragePrecision(len(model.classes), file)
        for batch in batches:
            scores = model.fusion.scores(batch)
            first = len(answers)
            is_true = indicators(truth[first : first + len(scores)], model.classes)
            ranking.add(task.log_probabilities(scores), is_true)
            answers += model.labels(scores)
            for view, share in model.fusion.opinions(batch).items():
                view_answers[view] += task.to_labels(unshifted.targets(share), model.classes)
        precisions = {model.classes[number]: value for number, value in ranking.of_each_class().items()}

    fused = score(truth, answers)
    true_class_precisions = []
    for name, class_scores in fused["classes"].items():
        class_scores["average_precision"] = None
        if class_scores["rows"] > 0:
            class_scores["average_precision"] = precisions.get(name, 0.0)
            true_class_precisions.append(class_scores["average_precision"])

    views = {}
    for view, labels in view_answers.items():
        views[view] = score(truth, labels)
        del views[view]["classes"]
    return {
        "rows": len(truth),
        "multilabel": task.multilabel,
        **fused,
        "average_precision": _mean(true_class_precisions),
        "never_predicted": sorted(set(model.classes) - count_classes(answers).keys()),
        "views": views,
    }


def _mean(values: Sequence[float]) -> float:
    """The mean, or 0 of no values."""
    return sum(values) / max(1, len(values))

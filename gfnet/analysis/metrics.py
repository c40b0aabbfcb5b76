"""Accuracy, precision, recall and F1, overall, by class and by view, and whether two models differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gfnet.analysis.ranking import AveragePrecision
from gfnet.data.labels import Label, classes_in, count_classes, to_labels
from gfnet.model.model import Logits, Model
from gfnet.solvers.fusion import log_probabilities

MEASURES = ("precision", "recall", "f1")
SUMMARY = ("accuracy", *(f"macro_{name}" for name in MEASURES))


def score(truth: Sequence[Label], predicted: Sequence[Label]) -> dict[str, Any]:
    """The macro averages run over the classes that are true or predicted for some row.

    With several labels a row, accuracy asks for all of them, and micro F1 counts each.
    """
    pairs = [(set(classes_in(label)), set(classes_in(guess))) for label, guess in zip(truth, predicted, strict=True)]
    rows, calls = count_classes(truth), count_classes(predicted)
    hits = Counter(name for label, guess in pairs for name in label & guess)
    classes = {
        label: {
            "precision": hits[label] / max(1, calls[label]),
            "recall": hits[label] / max(1, rows[label]),
            "f1": 2 * hits[label] / (calls[label] + rows[label]),
            "rows": rows[label],
        }
        for label in sorted(rows | calls)
    }
    macro = {f"macro_{name}": sum(own[name] for own in classes.values()) / max(1, len(classes)) for name in MEASURES}
    micro = 2 * hits.total() / max(1, calls.total() + rows.total())
    accuracy = sum(label == guess for label, guess in pairs) / len(pairs)
    return {"accuracy": accuracy, **macro, "micro_f1": micro, "classes": classes}


def paired_interval(first: np.ndarray, second: np.ndarray) -> tuple[float, float, float]:
    """How much more accurate the first is, and a 95% interval, from each model's hits as [seeds, rows].

    Both the choice of test rows and the seeds count as chance.
    """
    gains = first.astype(float) - second
    seeds, rows = gains.shape
    if rows < 2:
        return gains.mean(), -1.0, 1.0
    variance = gains.mean(0).var(ddof=1) / rows + (gains.mean(1).var(ddof=1) / seeds if seeds > 1 else 0)
    reach = stdtrit(rows - 1, 0.975) * np.sqrt(variance)
    return gains.mean(), gains.mean() - reach, gains.mean() + reach


def indicators(labels: Sequence[Label], classes: Sequence[str]) -> np.ndarray:
    """[rows, classes]: whether the row has that class. A label that is none of the classes is left out."""
    numbers = {name: number for number, name in enumerate(classes)}
    marks = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        marks[row, [numbers[name] for name in classes_in(label) if name in numbers]] = True
    return marks


def score_model(model: Model, logits: Logits | Iterable[Logits], truth: Sequence[Label]) -> dict[str, Any]:
    """The scores of the model's answers, with each view's own under `views`. An unknown label counts as missed.

    The logits may come in blocks. A view answers with its likeliest labels, since the decision suits only their sum.
    """
    answers: list[Label] = []
    answers_of_views: dict[str, list[Label]] = defaultdict(list)
    with TemporaryFile() as file:
        ranking = AveragePrecision(len(model.classes), file)
        for block in [logits] if isinstance(logits, dict) else logits:
            scores = model.fusion.scores(block)
            is_true = indicators(truth[len(answers) : len(answers) + len(scores)], model.classes)
            ranking.add(log_probabilities(scores, model.fusion.multilabel), is_true)
            answers += model.labels(scores)
            for name, share in model.fusion.shares(block).items():
                answers_of_views[name] += to_labels(model.decision.unshifted.targets(share), model.classes)
        precisions = {model.classes[number]: value for number, value in ranking.of_each_class().items()}

    fused = score(truth, answers)
    for name, scores_of_class in fused["classes"].items():
        scores_of_class["average_precision"] = precisions.get(name, 0.0) if scores_of_class["rows"] else None
    present = [each["average_precision"] for each in fused["classes"].values() if each["rows"]]
    views = {name: score(truth, labels) for name, labels in answers_of_views.items()}
    for scores_of_view in views.values():
        del scores_of_view["classes"]
    return {
        "rows": len(truth),
        "multilabel": model.fusion.multilabel,
        **fused,
        "average_precision": sum(present) / max(1, len(present)),
        "never_predicted": sorted(set(model.classes) - count_classes(answers).keys()),
        "views": views,
    }

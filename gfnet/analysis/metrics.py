"""Accuracy, precision, recall and F1, overall, by class and by view, and whether two models differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gfnet.corpus.labels import Label, classes_in, count_classes
from gfnet.model.model import Model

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


def score_model(model: Model, logits: Mapping[str, np.ndarray], truth: Sequence[Label]) -> dict[str, Any]:
    """The fusion's scores, with each view's own under `views`. An unknown label counts as missed."""

    views = {name: score(truth, model.labels(share)) for name, share in model.fusion.shares(logits).items()}
    for scores in views.values():
        del scores["classes"]
    fused = score(truth, model.labels(model.fusion.scores(logits)))
    return {"rows": len(truth), "multilabel": model.fusion.multilabel, **fused, "views": views}

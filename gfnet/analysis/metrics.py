"""Accuracy, precision, recall and F1, overall, by class and by view, and whether two models differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from gfnet.model.model import Model

MEASURES = ("precision", "recall", "f1")
SUMMARY = ("accuracy", *(f"macro_{name}" for name in MEASURES))


def score(truth: Sequence[str], predicted: Sequence[str]) -> dict[str, Any]:
    """The macro averages run over the classes that are true or predicted for some row."""
    rows, calls = Counter(truth), Counter(predicted)
    hits = Counter(label for label, guess in zip(truth, predicted, strict=True) if label == guess)
    classes = {
        label: {
            "precision": hits[label] / max(1, calls[label]),
            "recall": hits[label] / max(1, rows[label]),
            "f1": 2 * hits[label] / (calls[label] + rows[label]),
            "rows": rows[label],
        }
        for label in sorted(rows | calls)
    }
    macro = {f"macro_{name}": sum(scores[name] for scores in classes.values()) / len(classes) for name in MEASURES}
    return {"accuracy": hits.total() / len(truth), **macro, "classes": classes}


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


def score_model(model: Model, logits: Mapping[str, np.ndarray], truth: Sequence[str]) -> dict[str, Any]:
    """The fusion's scores, with each view's own under `views`. An unknown label counts as missed."""

    def scored(scores: np.ndarray) -> dict[str, Any]:
        return score(truth, [model.classes[number] for number in scores.argmax(1)])

    views = {name: scored(share) for name, share in model.fusion.shares(logits).items()}
    for scores in views.values():
        del scores["classes"]
    return {"rows": len(truth), **scored(model.fusion.probabilities(logits)), "views": views}

"""Scores as text for a terminal."""

import statistics
from collections.abc import Sequence
from typing import Any

from gfnet.analysis.metrics import MEASURES, SUMMARY, score
from gfnet.data.labels import Label, count_classes
from gfnet.text import printable

FEWEST_TO_SCORE = 5  # held-out documents of a class
WEAKEST_NAMED = 3
CLASSES_NAMED = 10


def percent(fraction: float | None) -> str:
    """Formats 0.856 as `85.6`, and None as nothing."""
    if fraction is None:
        return ""
    return f"{100 * fraction:.1f}"


def view_table(scores: dict[str, Any]) -> str:
    """A row for each view and one for the fusion, from the result of `score_model`."""
    metrics = list(SUMMARY)
    if scores["multilabel"]:
        metrics.append("micro_f1")
    titles = [metric.replace("_", " ") for metric in metrics]
    rows = [["view", *titles]]
    scores_by_view = scores["views"] | {"fusion": scores}
    for view, view_scores in scores_by_view.items():
        cells = [percent(view_scores[metric]) for metric in metrics]
        rows.append([view, *cells])
    return _align(rows)


def class_table(scores: dict[str, Any]) -> str:
    """A row for each class, from the result of `score_model`."""
    metrics = [*MEASURES, "average_precision"]
    rows = [["class", *MEASURES, "average precision", "rows"]]
    for name, class_scores in scores["classes"].items():
        cells = [percent(class_scores[metric]) for metric in metrics]
        size = str(class_scores["rows"])
        rows.append([printable(name), *cells, size])
    return _align(rows)


def comparison_table(scores_by_model: dict[str, dict[str, Any]]) -> str:
    """A row for each model, from the result of `compare`."""
    rows = [["model", "accuracy", "sd", *MEASURES, "seconds", "the fusion gains", "95% interval"]]
    for name, scores in scores_by_model.items():
        accuracy, *macro_averages = [percent(scores[metric]) for metric in SUMMARY]
        spread = ""
        if len(scores["accuracies"]) > 1:
            spread = percent(statistics.stdev(scores["accuracies"]))
        seconds = f"{scores['seconds']:,.1f}"
        gain = ""
        interval = ""
        if name != "fusion":
            low, high = scores["fusion_gain_interval"]
            gain = _signed_percent(scores["fusion_gain"])
            interval = f"{_signed_percent(low)} to {_signed_percent(high)}"
        rows.append([printable(name), accuracy, spread, *macro_averages, seconds, gain, interval])
    return _align(rows)


def shortcomings(scores: dict[str, Any], truth: Sequence[Label], classes: Sequence[str]) -> str:
    """What the overall scores can hide: how well a constant answer does, and the classes that fare worst.

    Args:
        scores: The result of `score_model` on the held-out rows.
        truth: Those rows' labels.
        classes: The model's classes.
    """
    sizes = count_classes(truth)
    largest = max(classes, key=lambda name: sizes[name])
    lines = [_majority_baseline(largest, truth, scores["multilabel"])]

    scorable = [name for name in classes if sizes[name] >= FEWEST_TO_SCORE]
    too_small = [name for name in classes if sizes[name] < FEWEST_TO_SCORE]
    if scorable:
        lines.append(_weakest_classes(scores["classes"], scorable))
    if scores["never_predicted"]:
        lines.append(f"Never predicted for a held-out document: {_list_some(scores['never_predicted'])}.")
    if too_small:
        lines.append(f"Too small to score, with under {FEWEST_TO_SCORE} held-out documents: {_list_some(too_small)}.")
    return "\n".join(lines)


def _majority_baseline(largest_class: str, truth: Sequence[Label], multilabel: bool) -> str:
    scores = score(truth, [largest_class] * len(truth))
    figures = f"accuracy {percent(scores['accuracy'])}, macro F1 {percent(scores['macro_f1'])}"
    if multilabel:
        figures += f", micro F1 {percent(scores['micro_f1'])}"
    return f"The majority-class baseline, which always answers {printable(largest_class)}, has {figures}."


def _weakest_classes(scores_by_class: dict[str, Any], classes: Sequence[str]) -> str:
    f1 = {name: scores_by_class[name]["f1"] for name in classes}
    weakest = sorted(classes, key=lambda name: f1[name])
    if len(weakest) > 1:
        weakest.pop()  # the best class is never among the weakest
    entries = [f"{name} {percent(f1[name])}" for name in weakest[:WEAKEST_NAMED]]
    return f"Weakest classes, by F1: {_list_some(entries)}."


def _signed_percent(fraction: float) -> str:
    return f"{100 * fraction:+.1f}"


def _list_some(items: Sequence[str]) -> str:
    listed = ", ".join(items[:CLASSES_NAMED])
    left_out = len(items) - CLASSES_NAMED
    if left_out > 0:
        listed += f" and {left_out:,} more"
    return printable(listed)


def _align(rows: Sequence[Sequence[str]]) -> str:
    """Pads the cells into columns: the first flush left, and the others flush right."""
    columns = zip(*rows, strict=True)
    name_width, *widths = [max(map(len, column)) for column in columns]
    lines = []
    for name, *cells in rows:
        padded = [cell.rjust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  ".join([name.ljust(name_width), *padded]))
    return "\n".join(lines)

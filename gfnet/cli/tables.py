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


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows)


def view_table(scores: dict[str, Any]) -> str:
    views = {**scores["views"], "fusion": scores}
    keys = [*SUMMARY, *["micro_f1"] * scores["multilabel"]]
    rows = [[name, *(f"{100 * view[key]:.1f}" for key in keys)] for name, view in views.items()]
    return _table([["view", *(key.replace("_", " ") for key in keys)], *rows])


def comparison_table(table: dict[str, dict[str, Any]]) -> str:
    rows = [["model", "accuracy", "sd", *MEASURES, "seconds", "the fusion gains", "95% interval"]]
    for name, row in table.items():
        accuracy, *macro = (f"{100 * row[key]:.1f}" for key in SUMMARY)
        spread = f"{100 * statistics.stdev(row['accuracies']):.1f}" if len(row["accuracies"]) > 1 else ""
        gain, low, high = (f"{100 * points:+.1f}" for points in (row["fusion_gain"], *row["fusion_gain_interval"]))
        gains = ("", "") if name == "fusion" else (gain, f"{low} to {high}")
        rows.append([printable(name), accuracy, spread, *macro, f"{row['seconds']:,.1f}", *gains])
    return _table(rows)


def class_table(scores: dict[str, Any]) -> str:
    rows = [["class", *MEASURES, "average precision", "rows"]]
    for label, of_class in scores["classes"].items():
        percents = [
            "" if of_class[key] is None else f"{100 * of_class[key]:.1f}" for key in (*MEASURES, "average_precision")
        ]
        rows.append([printable(label), *percents, str(of_class["rows"])])
    return _table(rows)


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - CLASSES_NAMED:,} more" if len(items) > CLASSES_NAMED else ""
    return printable(", ".join(items[:CLASSES_NAMED]) + more)


def shortcomings(scores: dict[str, Any], truth: Sequence[Label], classes: Sequence[str]) -> str:
    """What the overall scores can hide: how well a constant answer does, and the classes that fare worst."""
    sizes = count_classes(truth)
    largest = max(classes, key=sizes.__getitem__)
    constant = score(truth, [largest] * len(truth))
    figures = {"accuracy": "accuracy", "macro_f1": "macro F1"} | (
        {"micro_f1": "micro F1"} if scores["multilabel"] else {}
    )
    baseline = ", ".join(f"{name} {100 * constant[key]:.1f}" for key, name in figures.items())
    lines = [f"The majority-class baseline, which always answers {printable(largest)}, has {baseline}."]

    f1 = {name: scores["classes"][name]["f1"] for name in classes if sizes[name] >= FEWEST_TO_SCORE}
    weakest = sorted(f1, key=f1.__getitem__)[: min(WEAKEST_NAMED, max(1, len(f1) - 1))]
    if weakest:
        lines.append(f"Weakest classes, by F1: {_some([f'{name} {100 * f1[name]:.1f}' for name in weakest])}.")
    if scores["never_predicted"]:
        lines.append(f"Never predicted for a held-out document: {_some(scores['never_predicted'])}.")
    if small := [name for name in classes if name not in f1]:
        lines.append(f"Too small to score, with under {FEWEST_TO_SCORE} held-out documents: {_some(small)}.")
    return "\n".join(lines)

"""Scores as text for a terminal."""

import statistics
from collections.abc import Sequence
from typing import Any

from gfnet.analysis.metrics import MEASURES, SUMMARY
from gfnet.text import printable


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
    rows = [
        [printable(label), *(f"{100 * own[name]:.1f}" for name in MEASURES), str(own["rows"])]
        for label, own in scores["classes"].items()
    ]
    return _table([["class", *MEASURES, "rows"], *rows])

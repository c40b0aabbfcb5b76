"""Scores as text for a terminal."""

from collections.abc import Sequence
from typing import Any

from gfnet.analysis.metrics import MEASURES


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot act on the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows)


def view_table(scores: dict[str, Any]) -> str:
    keys = ["accuracy", *(f"macro_{name}" for name in MEASURES)]
    views = {**scores["views"], "fusion": scores}
    rows = [[name, *(f"{100 * view[key]:.1f}" for key in keys)] for name, view in views.items()]
    return _table([["view", *(key.replace("_", " ") for key in keys)], *rows])


def class_table(scores: dict[str, Any]) -> str:
    rows = [
        [printable(label), *(f"{100 * own[name]:.1f}" for name in MEASURES), str(own["rows"])]
        for label, own in scores["classes"].items()
    ]
    return _table([["class", *MEASURES, "rows"], *rows])

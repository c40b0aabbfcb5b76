"""Values, from a table or from a Python caller, as texts and labels."""

import ast
import math
from collections.abc import Iterable, Sequence
from typing import Any

from gfnet.corpus.labels import Label
from gfnet.errors import GfnetError

MAX_CHARACTERS = 10_000_000
SEPARATORS = "|;,"
NO_SEPARATOR = "none"
MARKS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True}
MARKS |= {"0": False, "0.0": False, "false": False, "no": False, "": False}


def as_text(value: Any) -> str:
    """A column of whole numbers with blanks is often stored as floats, and JSON can hold half an emoji."""
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else str(value).strip()
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_texts(values: Iterable[Any], where: str) -> list[str]:
    texts = []
    for row, value in enumerate(values, 1):
        if isinstance(value, list | tuple | dict | bytes):
            raise GfnetError(f"row {row} of {where} holds a {type(value).__name__}; expected a single text")
        texts.append(as_text(value))
        if len(texts[-1]) > MAX_CHARACTERS:
            raise GfnetError(f"row {row} of {where} is longer than the limit of {MAX_CHARACTERS:,} characters")
    return texts


def _literal_lists(cells: list[str]) -> list[Any] | None:
    """pandas writes a list to a CSV file as Python spells it."""
    if not any(cells) or not all(cell.startswith("[") and cell.endswith("]") for cell in cells if cell):
        return None
    try:
        lists = {cell: ast.literal_eval(cell.replace("' '", "', '")) for cell in set(cells) if cell}  # or as NumPy does
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None
    return [lists.get(cell) for cell in cells]


def _refuse_combinations(cells: set[str], where: str) -> None:
    for separator in SEPARATORS:
        for cell in sorted(cell for cell in cells if separator in cell):
            if all(part.strip() and part.strip() in cells for part in cell.split(separator)):
                raise GfnetError(
                    f"{where} holds {cell!r}, which may be one label or several; "
                    f"pass --label-separator '{separator}' or --label-separator {NO_SEPARATOR}"
                )


def as_labels(values: Sequence[Any], where: str, separator: str | None = None) -> list[Label | None]:
    """Lists make a corpus multi-label, unless each holds exactly one label. A blank marks an unlabelled row."""
    if not any(isinstance(value, list) for value in values):
        cells = as_texts(values, where)
        if separator not in (None, NO_SEPARATOR):
            values = [cell.split(separator) if cell else None for cell in cells]
        elif separator is None and (lists := _literal_lists(cells)):
            values = lists
        else:
            _refuse_combinations(set() if separator else set(cells), where)
            return [cell or None for cell in cells]
    listed = (value if isinstance(value, list) else [value] if as_text(value) else None for value in values)
    labels = [own if own is None else tuple(sorted(set(as_texts(own, f"a list in {where}")) - {""})) for own in listed]
    if all(label is None or len(label) == 1 for label in labels):
        return [label and label[0] for label in labels]
    return list(labels)


def marked_labels(columns: dict[str, Sequence[Any]], source: str) -> list[Label | None]:
    """From a column of 0 and 1 for each class. A row that is blank throughout is unlabelled."""
    names, labels = sorted(columns), list[Label | None]()
    for row, cells in enumerate(zip(*(as_texts(columns[name], source) for name in names), strict=True), 1):
        if odd := [(name, cell) for name, cell in zip(names, cells, strict=True) if cell.lower() not in MARKS]:
            raise GfnetError(f"{source}: row {row} of column {odd[0][0]!r} holds {odd[0][1][:30]!r}; expected 0 or 1")
        marked = tuple(name for name, cell in zip(names, cells, strict=True) if MARKS[cell.lower()])
        labels.append(marked if any(cells) else None)
    return labels

"""Values, from a table or from a Python caller, as texts and labels."""

import ast
import json
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.formats.annotations import chosen

MAX_CHARACTERS = 10_000_000
SEPARATORS = "|;,"
NO_SEPARATOR = "none"
MARKS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True}
MARKS |= {"0": False, "0.0": False, "false": False, "no": False, "": False}
BITS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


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


def _literal_list(cell: str) -> Any:
    """pandas writes a list to a CSV file as Python spells it, and an array as NumPy does."""
    if "'" in cell:
        return ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
    return ast.literal_eval(cell if "," in cell or '"' in cell else f"[{', '.join(cell[1:-1].split())}]")


def _literal_lists(cells: list[str]) -> list[Any] | None:
    """The cells as lists, if all are spelt as such, or if some are Label Studio's wrapped choices."""
    distinct = set(cells) - {""}
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        if distinct and all(cell.startswith("[") and cell.endswith("]") for cell in distinct):
            lists = {cell: _literal_list(cell) for cell in distinct}
            return [lists.get(cell) for cell in cells]
        if wrapped := {cell: chosen(json.loads(cell)) for cell in distinct if cell.startswith('{"choices":')}:
            return [wrapped.get(cell, cell) for cell in cells]
    return None


def _from_vectors(lists: list[list[str] | None], where: str) -> list[list[str] | None]:
    """If the lists are vectors of 0 and 1, each one's classes are the places of its ones, from 0."""
    given = [items for items in lists if items is not None]
    if not given or not all(item.lower() in BITS for items in given for item in items):
        return lists
    shortest, longest = min(map(len, given)), max(map(len, given))
    if longest < 2 or shortest < longest == 2:  # lists of the classes 0 and 1
        return lists
    if shortest < longest:
        raise GfnetError(f"{where} holds vectors of 0 and 1, some with {shortest} places and some with {longest}")
    return [items and [str(place) for place, item in enumerate(items) if BITS[item.lower()]] for items in lists]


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
    lists = [items if items is None else as_texts(items, f"a list in {where}") for items in listed]
    return _from_lists(_from_vectors(lists, where))


def _from_lists(lists: Iterable[Sequence[str] | None]) -> list[Label | None]:
    labels = [names if names is None else tuple(sorted(set(names) - {""})) for names in lists]
    if all(label is None or len(label) == 1 for label in labels):
        return [label and label[0] for label in labels]
    return list(labels)


def labels_in_columns(columns: dict[str, Sequence[Any]], source: str) -> list[Label | None]:
    """From a column of 0 and 1 for each class, or from columns of names. A row that is blank in all is unlabelled."""
    names = sorted(columns)
    rows = list(zip(*(as_texts(columns[name], source) for name in names), strict=True))
    filled = [cell for cells in rows for cell in cells if cell]
    if 2 * sum(cell.lower() in MARKS for cell in filled) <= len(filled):
        return _from_lists(cells if any(cells) else None for cells in rows)

    labels: list[Label | None] = []
    for row, cells in enumerate(rows, 1):
        if odd := [(name, cell) for name, cell in zip(names, cells, strict=True) if cell.lower() not in MARKS]:
            raise GfnetError(f"{source}: row {row} of column {odd[0][0]!r} holds {odd[0][1][:30]!r}; expected 0 or 1")
        marked = tuple(name for name, cell in zip(names, cells, strict=True) if MARKS[cell.lower()])
        labels.append(marked if any(cells) else None)
    return labels

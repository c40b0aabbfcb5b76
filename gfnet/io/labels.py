"""A table's cells as labels, in each of the ways in which people write one label or several."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.cells import as_names, as_text
from gfnet.io.formats.annotations import unwrap_choices
from gfnet.io.formats.table import Column

USUAL_SEPARATORS = "|;,"
NO_SEPARATOR = "none"

# How a vector says whether a row has a class, in lower case. A column for each class has more ways.
VECTOR_ENTRIES = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
COLUMN_ENTRIES = VECTOR_ENTRIES | {"yes": True, "x": True, "no": False, "": False}

NameLists = Sequence[tuple[str, ...] | None]  # for each row its classes' names, or None if it is unlabelled


def as_labels(values: Column, where: str, separator: str | None = None) -> list[Label | None]:
    """The labels in one column. Lists make a corpus multi-label, unless each holds exactly one label.

    Args:
        values: The column's cells. A blank one marks an unlabelled row.
        where: Names the column in an error.
        separator: What stands between a cell's labels, or `NO_SEPARATOR` if each cell is one label. Without it, cells
            that are spelt as lists are lists, and cells that look like joined labels are refused.

    Example:
        >>> as_labels(["b|a", "a", ""], "tags", separator="|")
        [('a', 'b'), ('a',), None]
    """
    if any(isinstance(value, list) for value in values):
        return _labels_from_lists(values, where)
    cells = as_names(values, where)
    if separator is None:
        lists = _parse_lists(cells)
        if lists:
            return _labels_from_lists(lists, where)
        _refuse_joined_labels(set(cells), where)
    elif separator != NO_SEPARATOR:
        return _labels_from_lists((cell.split(separator) if cell else None for cell in cells), where)
    return [cell or None for cell in cells]


def labels_in_columns(columns: Mapping[str, Column], source: str) -> list[Label | None]:
    """The labels in several columns. A row that is blank in all of them is unlabelled.

    Args:
        columns: The cells under each column's name. Either each column is a class and holds 0 and 1, or each holds
            classes' names.
        source: Names the table in an error.
    """
    names = sorted(columns)
    text_columns = [as_names(columns[name], source) for name in names]
    rows = zip(*text_columns, strict=True)
    if not _mostly_marks(text_columns):
        return _to_labels(cells if any(cells) else None for cells in rows)
    return _sharing_equals(_marked_classes(rows, names, source))


def _marked_classes(rows: Iterable[tuple[str, ...]], names: list[str], source: str) -> Iterator[tuple[str, ...] | None]:
    """Each row's classes, from its cells under the classes' names."""
    for row, cells in enumerate(rows, 1):
        marked = []
        for name, cell in zip(names, cells, strict=True):
            is_marked = COLUMN_ENTRIES.get(cell.lower())
            if is_marked is None:
                raise GfnetError(f"{source}: row {row} of column {name!r} holds {cell[:30]!r}; expected 0 or 1")
            if is_marked:
                marked.append(name)
        yield tuple(marked) if any(cells) else None


def _sharing_equals(rows: Iterable[tuple[str, ...] | None]) -> list[Any]:
    """A list in which equal rows are one object, so that a row costs only a pointer."""
    distinct: dict[tuple[str, ...] | None, tuple[str, ...] | None] = {}
    return [distinct.setdefault(row, row) for row in rows]


def _mostly_marks(columns: list[list[str]]) -> bool:
    """Whether over half of the filled cells say yes or no."""
    counts = Counter(chain.from_iterable(columns))
    del counts[""]
    marks = sum(count for cell, count in counts.items() if cell.lower() in COLUMN_ENTRIES)
    return marks > counts.total() / 2


def _parse_lists(cells: list[str]) -> list[Any] | None:
    """The cells as lists, if all are spelt as such, or if some are Label Studio's wrapped choices."""
    distinct = set(cells) - {""}
    wrapped = [cell for cell in distinct if cell.startswith('{"choices":')]
    are_lists = all(cell.startswith("[") and cell.endswith("]") for cell in distinct)
    try:
        if distinct and are_lists:
            parsed = {cell: _parse_list(cell) for cell in distinct}
            return [parsed.get(cell) for cell in cells]
        if wrapped:
            parsed = {cell: unwrap_choices(json.loads(cell)) for cell in wrapped}
            return [parsed.get(cell, cell) for cell in cells]
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None
    return None


def _parse_list(cell: str) -> Any:
    """pandas writes a list to a CSV file as Python spells it, and an array as NumPy does, without commas."""
    if "'" in cell:
        cell = re.sub(r"'\s+'", "', '", cell)
    elif "," not in cell and '"' not in cell:
        numbers = cell[1:-1].split()
        cell = f"[{', '.join(numbers)}]"
    return ast.literal_eval(cell)


def _refuse_joined_labels(cells: set[str], where: str) -> None:
    """Asks what a cell such as `a;b` means, if `a` and `b` also occur alone."""
    labels = cells - {""}
    for separator in USUAL_SEPARATORS:
        suspects = sorted(cell for cell in labels if separator in cell)
        for cell in suspects:
            parts = {part.strip() for part in cell.split(separator)}
            if parts <= labels:
                raise GfnetError(
                    f"{where} holds {cell!r}, which may be one label or several; "
                    f"pass --label-separator '{separator}' or --label-separator {NO_SEPARATOR}"
                )


def _labels_from_lists(values: Iterable[Any], where: str) -> list[Label | None]:
    """The labels in a column where at least some cells are lists."""
    in_a_list = f"a list in {where}"
    lists = _sharing_equals(_names_in_cell(value, in_a_list) for value in values)
    if _are_vectors(lists, where):
        return _to_labels(map(_positions_of_ones, lists))
    return _to_labels(lists)


def _names_in_cell(value: Any, where: str) -> tuple[str, ...] | None:
    if isinstance(value, list):
        return tuple(as_names(value, where))
    return tuple(as_names([value], where)) if as_text(value) else None


def _are_vectors(lists: NameLists, where: str) -> bool:
    """Whether the lists are vectors with a 0 or 1 for each class. Vectors of unequal lengths are refused."""
    given = [items for items in lists if items is not None]
    entries = chain.from_iterable(given)
    if not given or not all(entry.lower() in VECTOR_ENTRIES for entry in entries):
        return False
    shortest = min(map(len, given))
    longest = max(map(len, given))
    if shortest == longest:
        return longest >= 2
    if longest <= 2:  # lists of the classes 0 and 1
        return False
    raise GfnetError(f"{where} holds vectors of 0 and 1, some with {shortest} places and some with {longest}")


def _positions_of_ones(vector: Sequence[str] | None) -> list[str] | None:
    if vector is None:
        return None
    return [str(position) for position, entry in enumerate(vector) if VECTOR_ENTRIES[entry.lower()]]


def _to_labels(lists: Iterable[Sequence[str] | None]) -> list[Label | None]:
    """Sorted tuples of each row's distinct names, or plain strings if every labelled row has exactly one."""
    tuples = _sharing_equals(None if names is None else tuple(sorted(set(names) - {""})) for names in lists)
    if all(names is None or len(names) == 1 for names in tuples):
        return [None if names is None else names[0] for names in tuples]
    return tuples

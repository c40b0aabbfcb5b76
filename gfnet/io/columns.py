"""Finds a table's text and label columns, by their names or else by their values."""

from collections.abc import Callable
from string import digits
from typing import Any

from gfnet.io.cells import as_text
from gfnet.io.formats.grid import has_few_values
from gfnet.io.formats.table import USUAL_NAMES, AmbiguousTable, Table, plain

ROWS_SAMPLED = 20_000


def _sample(column: list[Any]) -> list[str]:
    return [cell for value in column[:: 1 + len(column) // ROWS_SAMPLED] if (cell := as_text(value))]


def _holds_prose(column: list[Any]) -> bool:
    """Several words, or a run of an unspaced script, and seldom the same twice. A date and time is no prose."""
    cells = _sample([value for value in column if isinstance(value, str)])
    worded = [cell for cell in cells if 2 * sum(map(str.isalpha, cell[:100])) > len(cell[:100])]
    long = sum(len(cell.split(None, 3)) > 2 or sum(ord(char) > 0xE00 for char in cell[:20]) > 5 for cell in worded)
    return 4 * long > len(cells) and (not has_few_values(cells) or max(map(len, cells)) > 80)


def _holds_labels(column: list[Any]) -> bool:
    return has_few_values(_sample(column)) and not _holds_prose(column)


BY_VALUES: dict[str, Callable[[list[Any]], bool]] = {"text": _holds_prose, "label": _holds_labels}


def by_name(table: Table, role: str, taken: list[int]) -> list[int]:
    """The columns whose names say that they hold the `text` or the `label`."""
    for names in (USUAL_NAMES[role][:1], USUAL_NAMES[role]):
        if matches := [i for i, name in enumerate(table.names) if plain(name) in names and i not in taken]:
            return matches
    return []


def guess(table: Table, role: str, taken: list[int]) -> int:
    """The one column that has the role's name, or else such values."""
    free = [i for i in range(len(table.names)) if i not in taken]
    found = by_name(table, role, taken) or [i for i in free if BY_VALUES[role](table.columns[i])]
    if role == "text" and len(table.names) == 1:
        found = free
    if len(found) != 1:
        raise AmbiguousTable(f"{table.source}: name the {role} column with --{role}; {table.listing}")
    if role == "label" and not by_name(table, role, taken) and len(series := _numbered_alike(table, found[0])) > 1:
        raise AmbiguousTable(f"{table.source}: name the label column, or all of them, as in --label {','.join(series)}")
    return found[0]


def _numbered_alike(table: Table, column: int) -> list[str]:
    """The names that differ from this column's only in a final number, if that is a label's name such as `label1`."""
    stem = table.names[column].rstrip(digits)
    if plain(stem).rstrip("_ ") not in (*USUAL_NAMES["label"], "tag"):
        return []
    return [name for name in table.names if name != stem and name.rstrip(digits) == stem]

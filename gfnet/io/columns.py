"""Finds a table's text and label columns, by their names or else by their values.

A column's role is "text" or "label". Columns are given as indices.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from string import digits
from typing import Any

from gfnet.errors import GfnetError
from gfnet.io.cells import as_text
from gfnet.io.formats.table import USUAL_NAMES, AmbiguousTable, Column, Options, Table, has_few_values, normalise_name
from gfnet.progress import log

ROWS_SAMPLED = 20_000
LONGEST_LABEL = 80  # characters
FIRST_UNSPACED_CHARACTER = "\u0e01"  # Thai. Chinese and Japanese come later in Unicode, and the European scripts before


def choose_columns(table: Table, options: Options, labels: bool | None) -> tuple[list[int], list[int]]:
    """The text columns and the label columns: those that the options name, or else the likely ones.

    Args:
        table: The table to choose from.
        options: Their `text` and `label` may name columns.
        labels: True if there must be a label column, None if there may be one, and False to leave any unread.
    """
    text_columns = table.find_all(options.text)
    label_columns = [] if labels is False else table.find_all(options.label)
    labels_by_name = _find_by_name(table, "label", taken=[])

    reserved = label_columns
    if labels and not label_columns and len(table.names) == 2:
        reserved = labels_by_name
    if set(text_columns) & set(reserved):
        raise GfnetError(f"{table.source}: the text and the label are the same column; pass --text and --label")

    if not text_columns:
        text_columns = [_guess_text(table, taken=label_columns or labels_by_name)]
    if label_columns or labels is False:
        return text_columns, label_columns
    try:
        return text_columns, [_guess_label(table, taken=text_columns)]
    except AmbiguousTable as error:
        if labels:
            raise
        log.warning("no labels were found: %s", error)
        return text_columns, []


def _guess_text(table: Table, taken: list[int]) -> int:
    free = _free_columns(table, taken)
    if len(table.names) == 1:
        return _the_only(free, table, "text")
    found = _find_by_name(table, "text", taken)
    if not found:
        found = [column for column in free if _holds_prose(table.columns[column])]
    return _the_only(found, table, "text")


def _guess_label(table: Table, taken: list[int]) -> int:
    named = _find_by_name(table, "label", taken)
    if named:
        return _the_only(named, table, "label")
    free = _free_columns(table, taken)
    found = [column for column in free if _holds_labels(table.columns[column])]
    column = _the_only(found, table, "label")
    series = _numbered_series(table, column)
    if len(series) > 1:
        raise AmbiguousTable(f"{table.source}: name the label column, or all of them, as in --label {','.join(series)}")
    return column


def _the_only(columns: list[int], table: Table, role: str) -> int:
    if len(columns) != 1:
        raise AmbiguousTable(f"{table.source}: name the {role} column with --{role}; {table.listing}")
    return columns[0]


def _free_columns(table: Table, taken: list[int]) -> list[int]:
    return [column for column in range(len(table.names)) if column not in taken]


def _find_by_name(table: Table, role: str, taken: list[int]) -> list[int]:
    """The free columns that are called after the role, or else those with another of its usual names."""
    names = {column: normalise_name(table.names[column]) for column in _free_columns(table, taken)}
    exact = [column for column, name in names.items() if name == role]
    usual = [column for column, name in names.items() if name in USUAL_NAMES[role]]
    return exact or usual


def _numbered_series(table: Table, column: int) -> list[str]:
    """The names that differ from this column's only in a final number, if that is a label's name such as `label1`."""
    stem = table.names[column].rstrip(digits)
    word = normalise_name(stem).rstrip("_ ")
    if word not in (*USUAL_NAMES["label"], "tag"):
        return []
    return [name for name in table.names if name != stem and name.rstrip(digits) == stem]


def _sample(values: Iterable[Any], count: int) -> list[str]:
    """The filled cells among evenly spaced ones of these `count` values."""
    step = 1 + count // ROWS_SAMPLED
    cells = map(as_text, islice(values, 0, None, step))
    return [cell for cell in cells if cell]


def _strings_in(values: Column) -> Iterator[str]:
    return (value for value in values if isinstance(value, str))


def _holds_labels(values: Column) -> bool:
    return has_few_values(_sample(values, len(values))) and not _holds_prose(values)


def _holds_prose(values: Column) -> bool:
    """Whether over a quarter of the cells are phrases, which seldom repeat or are too long for labels."""
    count = sum(1 for _ in _strings_in(values))
    cells = _sample(_strings_in(values), count)
    phrases = [cell for cell in cells if _is_phrase(cell)]
    if len(phrases) <= len(cells) / 4:
        return False
    longest = max(map(len, cells))
    return longest > LONGEST_LABEL or not has_few_values(cells)


def _is_phrase(cell: str) -> bool:
    """Whether the cell is mostly letters, unlike a date, and has three words or a run of an unspaced script."""
    start = cell[:100]
    letters = list(filter(str.isalpha, start))
    if len(letters) <= len(start) / 2:
        return False
    if len(cell.split(maxsplit=2)) > 2:
        return True
    unspaced = [character for character in cell[:20] if character >= FIRST_UNSPACED_CHARACTER]
    return len(unspaced) > 5

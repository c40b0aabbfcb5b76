"""Parses delimited text, and finds out how its cells are quoted.

Prose is full of quotes, apostrophes and line breaks, which mislead a general dialect detector. So the usual double
quotes hold unless the whole file shows otherwise, and only four ways of quoting are considered.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from gfnet.errors import GfnetError
from gfnet.io.formats.grid import Grid, Row, make_grid

DOUBLE = "double quotes"
SINGLE = "single quotes"
BACKSLASHED = "backslashes"
UNQUOTED = "no quoting"

CSV_OPTIONS: dict[str, dict[str, Any]] = {
    DOUBLE: {},
    SINGLE: {"quotechar": "'"},
    BACKSLASHED: {"escapechar": "\\", "doublequote": False},
    UNQUOTED: {"quotechar": None},
}
# In order of preference: each other quoting, and what a text must hold for it to be worth trying.
ALTERNATIVES = {BACKSLASHED: '\\"', UNQUOTED: '"', SINGLE: "'"}

IN_SINGLE_QUOTES = re.compile(r"'(?:[^']|'')*+'")
DOUBLED_APOSTROPHE = re.compile(r"\w''.|.''\w")
LETTER = re.compile(r"[^\W\d]")


def parse_rows(text: str, delimiter: str, quoting: str, *, strict: bool = True) -> Iterator[Row]:
    """Yields the text's rows.

    Args:
        text: The file's text, or the start of it.
        delimiter: The character between cells.
        quoting: A key of `CSV_OPTIONS`.
        strict: Whether to refuse a misplaced quote. A sample may end within quotes, so it is not read strictly.
    """
    csv.field_size_limit(2**31 - 1)
    options = CSV_OPTIONS[quoting]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=strict, skipinitialspace=True, **options)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise GfnetError(f"line {line} has a quote that is not closed or not doubled") from error


def read_grid(text: str, delimiter: str, header: Row | None, width: int) -> tuple[str, Grid]:
    """The quoting that the text uses, and its rows under that.

    Args:
        text: The file's whole text.
        delimiter: The character between cells.
        header: The row that names the columns, if one is known.
        width: The number of columns that a sample showed.

    Raises:
        GfnetError: With what is wrong under double quotes, if no quoting gives a table.
    """
    try:
        grid = make_grid(parse_rows(text, delimiter, DOUBLE), header, delimiter)
    except GfnetError:
        for quoting in ALTERNATIVES:
            other = _try_quoting(text, delimiter, header, quoting)
            if other is None:
                continue
            if quoting == UNQUOTED and _is_in_single_quotes(other):
                continue
            return quoting, other
        raise

    if _is_in_single_quotes(grid):
        single = _try_quoting(text, delimiter, header, SINGLE)
        if single is not None:
            return SINGLE, single
    if width > 1 and _has_line_break(grid):
        unquoted = _try_quoting(text, delimiter, header, UNQUOTED)
        if unquoted is not None and _quotes_swallow_rows(grid, unquoted, delimiter):
            return UNQUOTED, unquoted
    return DOUBLE, grid


def _try_quoting(text: str, delimiter: str, header: Row | None, quoting: str) -> Grid | None:
    """The rows under one of the `ALTERNATIVES`, or None if it makes no difference or gives no table."""
    if ALTERNATIVES[quoting] not in text:
        return None
    try:
        return make_grid(parse_rows(text, delimiter, quoting), header, delimiter)
    except GfnetError:
        return None


def _has_line_break(grid: Grid) -> bool:
    cells = chain.from_iterable(grid.rows)
    return any("\n" in cell for cell in cells)


def _is_in_single_quotes(grid: Grid) -> bool:
    """Whether the apostrophes that are left in the cells can only be quoting: of each apostrophe, or of all text."""
    cells = chain.from_iterable(grid.rows)
    with_apostrophes = [cell for cell in cells if "'" in cell]
    if not with_apostrophes:
        return False
    if not all(IN_SINGLE_QUOTES.fullmatch(cell) for cell in with_apostrophes):
        return False
    if all(DOUBLED_APOSTROPHE.search(cell) for cell in with_apostrophes):
        return True
    first_row, *other_rows = grid.rows
    if "'" not in first_row[-1]:
        return False
    bare_cells = (cell for cell in chain.from_iterable(other_rows) if "'" not in cell)
    return not any(LETTER.search(cell) for cell in bare_cells)


def _quotes_swallow_rows(quoted: Grid, unquoted: Grid, delimiter: str) -> bool:
    """Whether two stray quotes, in a file that has no quoting, have joined the rows between them into one cell."""
    if len(unquoted.rows) == len(quoted.rows):
        return False
    if delimiter == "\t":
        return True
    quoted_columns = zip(*quoted.rows, strict=True)
    unquoted_columns = zip(*unquoted.rows, strict=True)
    pairs = zip(quoted_columns, unquoted_columns, strict=False)
    return any(_recovers_labels(before, after) for before, after in pairs)


def _recovers_labels(quoted: Sequence[str], unquoted: Sequence[str]) -> bool:
    """Whether a column of single lines, when read without quoting, has more cells with the values that it had."""
    if any("\n" in cell for cell in quoted):
        return False
    filled = [cell for cell in quoted if cell]
    values = set(filled)
    recovered = [cell for cell in unquoted if cell in values]
    return len(recovered) > len(filled)

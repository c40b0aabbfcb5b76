"""CSV and TSV: finds the separator and the quoting."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from gfnet.errors import GfnetError
from gfnet.io.formats.grid import ROWS_SAMPLED, Grid, Row, find_header, has_few_values, make_grid, make_table
from gfnet.io.formats.table import AmbiguousTable, Options, Table
from gfnet.progress import log

SEPARATORS = "\t,;|"
SAMPLE_CHARACTERS = 2**20
DOUBLE, SINGLE, BACKSLASHED, UNQUOTED = "double quotes", "single quotes", "backslashes", "no quoting"
QUOTINGS: dict[str, dict[str, Any]] = {
    DOUBLE: {},
    SINGLE: {"quotechar": "'"},
    BACKSLASHED: {"escapechar": "\\", "doublequote": False},
    UNQUOTED: {"quotechar": None},
}
IN_SINGLE_QUOTES = re.compile(r"'(?:[^']|'')*+'")
DOUBLED, LETTER = re.compile(r"\w''.|.''\w"), re.compile(r"[^\W\d]")


class Layout(NamedTuple):
    named: bool
    even: int  # sampled rows that have the usual width, if that is several cells
    width: int
    separator: str
    header: Row | None
    rows: list[Row]


def _rows(text: str, separator: str, quoting: str, strict: bool = True) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    dialect = {"delimiter": separator, "strict": strict, "skipinitialspace": True, **QUOTINGS[quoting]}
    reader, line = csv.reader(io.StringIO(text), **dialect), 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise GfnetError(f"line {line} has a quote that is not closed or not doubled") from error


def _layout(text: str, options: Options) -> Layout:
    """The separator that gives the most even rows, of those that show a header if any does."""

    def under(separator: str, quoting: str) -> Layout:
        rows = list(islice((row for row in _rows(sample, separator, quoting, False) if row.cells), ROWS_SAMPLED))
        header = find_header(rows, options)
        width = len((header or rows[0]).cells)
        even = sum(len(row.cells) == width > 1 for row in rows)
        named = header is not None and not options.known_names.isdisjoint(
            cell.strip().casefold() for cell in header.cells
        )
        return Layout(named, even * ROWS_SAMPLED // len(rows), width, separator, header, rows)

    sample = text[: len(text) - len(text.lstrip()) + SAMPLE_CHARACTERS]
    layouts = [under(separator, quoting) for quoting in (DOUBLE, SINGLE, UNQUOTED) for separator in SEPARATORS]
    return max(layouts, key=lambda layout: layout[:2])


def _swallows_rows(quoted: Grid, literal: Grid, separator: str) -> bool:
    """Whether two stray quotes, in a file that has no quoting, have joined the rows between them into one cell."""
    if len(literal.rows) == len(quoted.rows):
        return False
    columns = zip(zip(*quoted.rows, strict=True), zip(*literal.rows, strict=True), strict=False)
    return separator == "\t" or any(
        sum(count for cell, count in Counter(more).items() if cell and cell in known) > sum(map(bool, fewer))
        for fewer, more in columns
        for known in [set(fewer)]
        if not any("\n" in cell for cell in fewer)
    )


def _in_single_quotes(grid: Grid) -> bool:
    """Whether the apostrophes that are left in the cells can only be quoting: of all text, or of each apostrophe."""
    cells = [cell for row in grid.rows for cell in row if "'" in cell]
    if not cells or not all(map(IN_SINGLE_QUOTES.fullmatch, cells)):
        return False
    bare = (cell for row in grid.rows[1:] for cell in row if "'" not in cell)
    return all(DOUBLED.search(cell) for cell in cells) or (
        "'" in grid.rows[0][-1] and not any(map(LETTER.search, bare))
    )


def _choose(text: str, layout: Layout) -> tuple[str, Grid]:
    """Double quotes, unless they give no table or the file shows that it means something else."""
    faults = []

    def read(quoting: str, sign: str) -> Grid | None:
        try:
            rows = _rows(text, layout.separator, quoting)
            return make_grid(rows, layout.header, layout.separator) if sign in text else None
        except GfnetError as error:
            faults.append(error)
            return None

    if grid := read(DOUBLE, ""):
        if _in_single_quotes(grid) and (single := read(SINGLE, "'")):
            return SINGLE, single
        literal = (
            read(UNQUOTED, '"') if layout.width > 1 and any("\n" in cell for row in grid.rows for cell in row) else None
        )
        return (UNQUOTED, literal) if literal and _swallows_rows(grid, literal, layout.separator) else (DOUBLE, grid)
    for quoting, sign in ((BACKSLASHED, '\\"'), (UNQUOTED, '"'), (SINGLE, "'")):
        if (grid := read(quoting, sign)) and not (quoting == UNQUOTED and _in_single_quotes(grid)):
            return quoting, grid
    raise faults[0]


def is_a_table(text: str, options: Options) -> bool:
    """Tells a table from plain lines of text, which may well hold commas."""
    layout = _layout(text, options)
    if layout.named and (layout.even > ROWS_SAMPLED / 2 or layout.width == 1 or layout.header != layout.rows[0]):
        return True
    columns = zip(*(row.cells for row in layout.rows if len(row.cells) == layout.width), strict=True)
    return layout.even > 0.9 * ROWS_SAMPLED and (layout.separator == "\t" or any(map(has_few_values, columns)))


def read_delimited(source: str, text: str, options: Options) -> Table:
    layout = _layout(text, options)
    try:
        quoting, grid = _choose(text, layout)
    except GfnetError as error:
        raise AmbiguousTable(f"{source}: {error}") from error
    if quoting != DOUBLE:
        log.info("%s: read as a table with %s", source, quoting)
    return make_table(source, grid, layout.header, options)

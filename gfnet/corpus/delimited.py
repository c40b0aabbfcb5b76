"""CSV and TSV: finds the separator, the quoting and the header."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from gfnet.corpus.table import Table, plain
from gfnet.errors import GfnetError
from gfnet.progress import log

SEPARATORS = "\t,;|"
ROWS_SAMPLED = 30


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Grid(NamedTuple):
    rows: list[list[str]]
    blank_lines: list[int]  # between the rows


def _rows(text: str, separator: str, *, quoted: bool = True, strict: bool = True) -> Iterator[Row]:
    quote = '"' if quoted else None
    reader = csv.reader(io.StringIO(text), delimiter=separator, quotechar=quote, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise GfnetError(f"line {line} has a quote that is not closed or not doubled") from error


def _names_a_column(row: Row, rows: list[Row], names: Collection[str]) -> bool:
    """Whether a cell is a known column name, and not a value such as the label "comment"."""
    others = [other.cells for other in rows if other.cells != row.cells]
    return any(
        plain(cell) in names and not any(cells[i : i + 1] == [cell] for cells in others)
        for i, cell in enumerate(row.cells)
    )


def _named_header(rows: list[Row], names: Collection[str]) -> Row | None:
    """The first row, if it names a column, or else one that does so between a title and a table."""
    for i, (row, below) in enumerate(pairwise(rows)):
        titled = i > 0 and all(above.filled < row.filled for above in rows[:i]) and len(below.cells) == len(row.cells)
        if titled and _names_a_column(row, rows[i:], names):
            return row
    return rows[0] if _names_a_column(rows[0], rows, names) else None


def _layout(text: str, names: Collection[str]) -> tuple[str, Row | None]:
    """The separator that gives the most even rows, of those that show a known header if any does."""

    def merit(separator: str) -> tuple[bool, int, int]:
        rows = samples[separator]
        header = _named_header(rows, names)
        width = len((header or rows[0]).cells)
        return header is not None, sum(len(row.cells) == width > 1 for row in rows), width

    samples = {
        separator: list(islice((row for row in _rows(text, separator, strict=False) if row.cells), ROWS_SAMPLED))
        for separator in SEPARATORS
    }
    separator = max(SEPARATORS, key=merit)
    return separator, _named_header(samples[separator], names)


def _grid(text: str, separator: str, first_line: int, quoted: bool) -> Grid:
    """The rows from `first_line` on, all as wide as the first. A blank row is no row."""
    grid: list[list[str]] = []
    blanks: list[int] = []
    inner = 0
    for row in _rows(text, separator, quoted=quoted):
        if row.line < first_line or not (grid or row.filled):
            continue
        if not row.cells or (not row.filled and len(grid[0]) > 1):
            blanks.append(row.line)
            continue
        width = len(grid[0] if grid else row.cells)
        if len(row.cells) < width or any(cell.strip() for cell in row.cells[width:]):
            raise GfnetError(
                f"line {row.line} has {len(row.cells)} cells, not {width}; "
                f"quote any text that holds {separator!r} or a line break"
            )
        grid.append(row.cells[:width])
        inner = len(blanks)
    return Grid(grid, blanks[:inner])


def _either_grid(text: str, separator: str, first_line: int) -> Grid:
    """Reads quotes as quoting, unless every line is a whole row as it stands.

    TSV is often written without quoting, and two stray quotes must not swallow the rows between them.
    """
    try:
        literal = _grid(text, separator, first_line, quoted=False) if separator == "\t" and '"' in text else None
    except GfnetError:
        literal = None
    if not literal or all(len(row) == 1 for row in literal.rows):
        return _grid(text, separator, first_line, quoted=True)
    try:
        grid = _grid(text, separator, first_line, quoted=True)
    except GfnetError:
        return literal
    return grid if len(grid.rows) == len(literal.rows) else literal


def _starts_with_header(grid: list[list[str]]) -> bool:
    """Judges a first row that holds no known name."""
    columns = [[cell.strip() for cell in column] for column in zip(*grid, strict=True)]
    if any((column[0] and column[0] in column[1:]) or len(column[0].split()) > 4 for column in columns):
        return False
    if len(columns) > 1 and any(2 * len(set(column)) <= len(column) for column in columns):
        return True  # a column of few values, and the first cell is none of them
    raise GfnetError("cannot tell whether the first row is a header; pass --header or --no-header")


def read_delimited(source: str, text: str, names: Collection[str], header: bool | None) -> Table:
    """`names` are column names, in `plain` form, that mark a row as the header."""
    csv.field_size_limit(2**31 - 1)
    separator, named = _layout(text, names if header is not False else ())
    try:
        grid, blank_lines = _either_grid(text, separator, named.line if named else 1)
        if header is None and not named and grid:
            header = _starts_with_header(grid)
            log.info("%s: taking the first row as %s", source, "the header" if header else "data")
    except GfnetError as error:
        raise GfnetError(f"{source}: {error}") from error
    if named and named.line > 1:
        log.info("%s: the header is on line %d", source, named.line)
    if blank_lines:  # an output row would otherwise seem to belong to the wrong line
        log.warning("%s: leaving out %d blank rows, the first on line %d", source, len(blank_lines), blank_lines[0])
    if not grid:
        return Table(source, [], [])
    titles, body = (grid[0], grid[1:]) if named or header else ([""] * len(grid[0]), grid)
    if len(titles) > 1 and any(titles) and titles in body:  # as when files are joined end to end
        log.warning("%s: leaving out %d repeats of the header", source, body.count(titles))
        body = [row for row in body if row != titles]
    return Table(source, titles, [[row[i] for row in body] for i in range(len(titles))])

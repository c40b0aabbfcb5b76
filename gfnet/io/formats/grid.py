"""Rows of cells, from delimited text or a spreadsheet: finds the header among them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from gfnet.errors import GfnetError
from gfnet.io.formats.table import AmbiguousTable, Options, Table, plain
from gfnet.progress import log

ROWS_SAMPLED = 60


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


class Grid(NamedTuple):
    rows: list[list[str]]
    blank_lines: list[int]  # between the rows


def has_few_values(column: Sequence[str]) -> bool:
    """As labels do, and texts and ids do not."""
    values = [value for cell in column if (value := cell.strip())]
    return 2 <= len(set(values)) <= len(values) / 2


def _names_a_column(row: Row, rows: list[Row], names: set[str]) -> bool:
    """Whether a cell is a known column name, and not a value such as the label "comment"."""
    others = [other.cells for other in rows if other.cells != row.cells]
    return any(
        plain(cell) in names and not any(cells[i : i + 1] == [cell] for cells in others)
        for i, cell in enumerate(row.cells)
    )


def _looks_like_header(grid: list[list[str]]) -> bool | None:
    """Judges a first row that holds no known name. None if the values do not tell."""
    if len(numbers := [cell for cell in grid[0] if cell]) > 1 and numbers == list(map(str, range(len(numbers)))):
        return True  # what pandas writes for columns without names
    columns = [[cell.strip() for cell in column] for column in zip(*grid, strict=False)]
    if any((column[0] and column[0] in column[1:]) or len(column[0].split()) > 4 for column in columns):
        return False
    labels = [column for column in columns if column[0] and has_few_values(column[1:])]
    if len(columns) < 2 or not labels:
        return None
    # The first cell is none of a few values. It could still be a rare class, beside a text like the others.
    if any(column[0].lstrip("-").replace(".", "", 1).isdecimal() for column in columns):
        return None
    return (
        None if any(len(column[0]) > 24 or column[0].endswith((".", "!", "。", "！")) for column in columns) else True
    )


def find_header(rows: list[Row], options: Options) -> Row | None:
    """The first row, if it names a column, or else a header between a title and a table."""
    if options.header is False or not (rows := [row for row in rows if row.filled]):
        return None
    for i, (row, below) in enumerate(pairwise(rows)):
        titled = i > 0 and all(above.filled < row.filled for above in rows[:i]) and len(below.cells) == len(row.cells)
        if titled and _names_a_column(row, rows[i:], options.known_names):
            return row
    if _names_a_column(rows[0], rows, options.known_names):
        return rows[0]
    first = next((i for i, row in enumerate(rows) if row.filled > 1), 0)
    return rows[first] if first and _looks_like_header([row.cells for row in rows[first:]]) else None


def make_grid(rows: Iterable[Row], header: Row | None, separator: str) -> Grid:
    """The rows from the header on, all as wide as the first. A blank row is no row."""
    grid: list[list[str]] = []
    blanks: list[int] = []
    inner = 0
    for row in rows:
        if row.line < (header.line if header else 0) or not (grid or row.filled):
            continue
        if not row.cells or (not row.filled and len(grid[0]) > 1):
            blanks.append(row.line)
            continue
        width = len(grid[0] if grid else row.cells)
        missing = grid[0][len(row.cells) :] if grid else []
        if any(missing) or (missing and not header) or any(cell.strip() for cell in row.cells[width:]):
            raise GfnetError(
                f"line {row.line} has {len(row.cells)} cells, not {width}; "
                f"quote any text that holds {separator!r} or a line break"
            )
        grid.append(row.cells[:width] + missing)
        inner = len(blanks)
    return Grid(grid, blanks[:inner])


def make_table(source: str, grid: Grid, header: Row | None, options: Options) -> Table:
    if not grid.rows:
        return Table(source, [], [])
    titled = header is not None or options.header
    if titled is None:
        if (titled := _looks_like_header(grid.rows)) is None:
            raise AmbiguousTable(
                f"{source}: cannot tell whether the first row is a header; pass --header or --no-header"
            )
        log.info("%s: taking the first row as %s", source, "the header" if titled else "data")
    if header and header.line > 1:
        log.info("%s: the header is on line %d", source, header.line)
    if blanks := grid.blank_lines:  # an output row would otherwise seem to belong to the wrong line
        log.warning("%s: leaving out %d blank rows, the first on line %d", source, len(blanks), blanks[0])
    titles, body = (grid.rows[0], grid.rows[1:]) if titled else ([""] * len(grid.rows[0]), grid.rows)
    if len(titles) > 1 and any(titles) and titles in body:  # as when files are joined end to end
        log.warning("%s: leaving out %d repeats of the header", source, body.count(titles))
        body = [row for row in body if row != titles]
    return Table(source, titles, [[row[i] for row in body] for i in range(len(titles))])

"""Rows of cells, from delimited text or a spreadsheet, brought to one width."""

from collections.abc import Iterable
from typing import NamedTuple

from gfnet.errors import GfnetError

ROWS_SAMPLED = 60  # to find the delimiter and the header


class Row(NamedTuple):
    """A row's cells, and the line on which it starts, from 1."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that hold more than spaces."""
        return len([cell for cell in self.cells if cell.strip()])

    @property
    def is_blank(self) -> bool:
        """Whether no cell holds more than spaces."""
        return not any(map(str.strip, self.cells))


class Grid(NamedTuple):
    """Rows of equal width, and the lines of the blank rows that were left out between them."""

    rows: list[list[str]]
    blank_lines: list[int]


def make_grid(rows: Iterable[Row], header: Row | None, delimiter: str) -> Grid:
    """The rows from the header on, all as wide as the first. A blank row is no row.

    Args:
        rows: All rows of the file.
        header: The row that names the columns, if one is known.
        delimiter: Appears in the error for a row of another width.
    """
    first_line = header.line if header else 0
    kept: list[list[str]] = []
    blank_lines = []
    last_line = 0
    width = 0
    for row in rows:
        if row.line < first_line:
            continue
        if row.is_blank:
            if not kept:
                continue
            is_empty_text = width == 1 and len(row.cells) > 0  # written as `""`, unlike an empty line
            if not is_empty_text:
                blank_lines.append(row.line)
                continue
        if not kept:
            width = len(row.cells)
        if len(row.cells) == width:
            kept.append(row.cells)
        else:
            kept.append(_fit_to_width(row, kept[0], header is not None, delimiter))
        last_line = row.line
    return Grid(kept, [line for line in blank_lines if line < last_line])


def _fit_to_width(row: Row, first_row: list[str], has_header: bool, delimiter: str) -> list[str]:
    """Drops empty cells past the end, or adds cells under a header's unnamed last columns. Refuses anything else."""
    width = len(first_row)
    count = len(row.cells)
    if count > width:
        surplus = row.cells[width:]
        if not any(cell.strip() for cell in surplus):
            return row.cells[:width]
    elif has_header and not any(first_row[count:]):
        return row.cells + [""] * (width - count)
    raise GfnetError(
        f"line {row.line} has {count} cells, not {width}; quote any text that holds {delimiter!r} or a line break"
    )

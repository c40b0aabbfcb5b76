"""Finds the header among rows of cells, and names a grid's columns after it."""

from itertools import pairwise

from gfnet.io.formats.grid import Grid, Row
from gfnet.io.formats.table import AmbiguousTable, Options, Table, has_few_values, normalise_name
from gfnet.progress import log

# A cell with more words is no column's name. One with more characters, or a sentence's ending, may not be.
MOST_WORDS_IN_A_NAME = 4
MOST_CHARACTERS_IN_A_NAME = 24
SENTENCE_ENDINGS = (".", "!", "。", "！")


def find_header(rows: list[Row], options: Options) -> Row | None:
    """The first row if it has a known column name, or a header between a title and a table.

    None means that no row is plainly the header. `make_table` then judges the first row by its values.

    Args:
        rows: The first rows of a file.
        options: They add to the known names, or say that there is no header.
    """
    rows = [row for row in rows if not row.is_blank]
    if options.header is False or not rows:
        return None
    known_names = options.known_names

    fullest_above = rows[0].filled
    for index, (row, below) in enumerate(pairwise(rows[1:]), 1):
        is_under_titles = row.filled > fullest_above
        starts_a_table = len(below.cells) == len(row.cells)
        if is_under_titles and starts_a_table and _names_a_column(row, rows[index:], known_names):
            return row
        fullest_above = max(fullest_above, row.filled)
    if _names_a_column(rows[0], rows, known_names):
        return rows[0]
    return _unknown_header_under_titles(rows)


def make_table(source: str, grid: Grid, header: Row | None, options: Options) -> Table:
    """Turns a grid into columns, and logs which rows it leaves out.

    Args:
        source: Names the file in messages.
        grid: Starts with the header, if there is one.
        header: What `find_header` found.
        options: They may say whether the first row is a header.
    """
    if not grid.rows:
        return Table(source, [], [])
    has_header = header is not None or _first_row_is_header(source, grid, options)
    if header and header.line > 1:
        log.info("%s: the header is on line %d", source, header.line)
    blanks = grid.blank_lines
    if blanks:  # an output row would otherwise seem to belong to the wrong line
        log.warning("%s: leaving out %d blank rows, the first on line %d", source, len(blanks), blanks[0])

    width = len(grid.rows[0])
    names = [""] * width
    body = grid.rows
    if has_header:
        names = grid.rows[0]
        body = grid.rows[1:]
    if width > 1 and any(names) and names in body:  # as when files are joined end to end
        log.warning("%s: leaving out %d repeats of the header", source, body.count(names))
        body = [row for row in body if row != names]
    columns = []
    for column in range(width):
        columns.append([row[column] for row in body])
    return Table(source, names, columns)


def _first_row_is_header(source: str, grid: Grid, options: Options) -> bool:
    if options.header is not None:
        return options.header
    is_header = _judge_by_values(grid.rows)
    if is_header is None:
        raise AmbiguousTable(f"{source}: cannot tell whether the first row is a header; pass --header or --no-header")
    log.info("%s: taking the first row as %s", source, "the header" if is_header else "data")
    return is_header


def _names_a_column(row: Row, rows: list[Row], known_names: set[str]) -> bool:
    """Whether a cell is a known name that does not recur in its column, as a value such as the label "comment" does."""
    others = [other.cells for other in rows if other.cells != row.cells]
    for column, cell in enumerate(row.cells):
        if normalise_name(cell) in known_names:
            values = [cells[column] for cells in others if column < len(cells)]
            if cell not in values:
                return True
    return False


def _unknown_header_under_titles(rows: list[Row]) -> Row | None:
    """The first row of several cells, if titles of one cell come before it and its values look like names."""
    for index, row in enumerate(rows):
        if row.filled > 1:
            table = [each.cells for each in rows[index:]]
            return row if index > 0 and _judge_by_values(table) else None
    return None


def _judge_by_values(rows: list[list[str]]) -> bool | None:
    """Whether a first row that holds no known name is a header, or None if the values do not tell."""
    if _counts_from_zero(rows[0]):
        return True
    tops = []
    tops_a_label_column = False
    for column in zip(*rows, strict=False):
        top, *values = map(str.strip, column)
        if top and top in values:
            return False
        if len(top.split()) > MOST_WORDS_IN_A_NAME:
            return False
        if top and has_few_values(values):
            tops_a_label_column = True
        tops.append(top)
    if len(tops) < 2 or not tops_a_label_column:
        return None
    # A cell stands above a column of few values, and is none of them. It could still be a rare class, beside a text.
    if any(_could_be_data(top) for top in tops):
        return None
    return True


def _counts_from_zero(cells: list[str]) -> bool:
    """Whether the filled cells are 0, 1 and so on, which pandas writes for columns without names."""
    filled = [cell for cell in cells if cell]
    numbers = [str(number) for number in range(len(filled))]
    return len(filled) > 1 and filled == numbers


def _could_be_data(cell: str) -> bool:
    digits = cell.lstrip("-").replace(".", "", 1)
    return digits.isdecimal() or len(cell) > MOST_CHARACTERS_IN_A_NAME or cell.endswith(SENTENCE_ENDINGS)

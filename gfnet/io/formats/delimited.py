"""CSV and TSV: finds the delimiter from a sample, and reads the table."""

from itertools import islice
from typing import NamedTuple

from gfnet.errors import GfnetError
from gfnet.io.formats.grid import ROWS_SAMPLED, Row
from gfnet.io.formats.header import find_header, make_table
from gfnet.io.formats.quoting import DOUBLE, SINGLE, UNQUOTED, parse_rows, read_grid
from gfnet.io.formats.table import AmbiguousTable, Options, Table, has_few_values, normalise_name
from gfnet.progress import log

DELIMITERS = "\t,;|"  # in order of preference
SAMPLE_CHARACTERS = 2**20


class Layout(NamedTuple):
    """How the start of a file reads with one delimiter."""

    delimiter: str
    rows: list[Row]
    header: Row | None
    has_known_name: bool  # in the header
    width: int  # of the header, or else of the first row
    regular_rows: int  # how many in ROWS_SAMPLED have that width, if it is several cells


def read_delimited(source: str, text: str, options: Options) -> Table:
    """Reads a table with any of the usual delimiters and ways of quoting.

    Args:
        source: Names the file in messages.
        text: The file's text, which is not blank.
        options: What the user said about the header and the columns.
    """
    layout = _best_layout(text, options)
    try:
        quoting, grid = read_grid(text, layout.delimiter, layout.header, layout.width)
    except GfnetError as error:
        raise AmbiguousTable(f"{source}: {error}") from error
    if quoting != DOUBLE:
        log.info("%s: read as a table with %s", source, quoting)
    return make_table(source, grid, layout.header, options)


def is_a_table(text: str, options: Options) -> bool:
    """Tells a table from plain lines of text, which may well hold commas."""
    layout = _best_layout(text, options)
    if layout.has_known_name:
        is_under_a_title = layout.header != layout.rows[0]
        if is_under_a_title or layout.width == 1 or layout.regular_rows > ROWS_SAMPLED / 2:
            return True
    if layout.regular_rows <= 0.9 * ROWS_SAMPLED:
        return False
    if layout.delimiter == "\t":
        return True
    rows = [row.cells for row in layout.rows if len(row.cells) == layout.width]
    columns = zip(*rows, strict=True)
    return any(has_few_values(column) for column in columns)


def _best_layout(text: str, options: Options) -> Layout:
    """The layout with the most regular rows, among those whose header has a known name if any has."""
    leading_space = len(text) - len(text.lstrip())
    sample = text[: leading_space + SAMPLE_CHARACTERS]
    layouts = []
    for quoting in (DOUBLE, SINGLE, UNQUOTED):
        for delimiter in DELIMITERS:
            layouts.append(_layout(sample, delimiter, quoting, options))
    return max(layouts, key=lambda layout: (layout.has_known_name, layout.regular_rows))


def _layout(sample: str, delimiter: str, quoting: str, options: Options) -> Layout:
    parsed = parse_rows(sample, delimiter, quoting, strict=False)
    with_cells = (row for row in parsed if row.cells)
    rows = list(islice(with_cells, ROWS_SAMPLED))
    header = find_header(rows, options)

    width = len(rows[0].cells)
    has_known_name = False
    if header is not None:
        width = len(header.cells)
        names = map(normalise_name, header.cells)
        has_known_name = not options.known_names.isdisjoint(names)
    regular_rows = 0
    if width > 1:
        widths = [len(row.cells) for row in rows]
        regular_rows = widths.count(width) * ROWS_SAMPLED // len(rows)
    return Layout(delimiter, rows, header, has_known_name, width, regular_rows)

"""Excel and OpenDocument workbooks."""

import io
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from gfnet.errors import GfnetError
from gfnet.io.cells import as_text
from gfnet.io.formats.grid import ROWS_SAMPLED, Row, make_grid
from gfnet.io.formats.header import find_header, make_table
from gfnet.io.formats.table import Options, Table
from gfnet.progress import log


def read_workbook(source: str, data: bytes, options: Options) -> Table:
    """Reads the sheet that the options name, or the only one that is filled, or the only one with a header.

    Args:
        source: The file's name.
        data: The file's bytes.
        options: What the user said about the sheet, the header and the columns.
    """
    sheets = _filled_sheets(source, data, options.sheet)
    if not sheets:
        raise GfnetError(f"{source} is empty")
    headers = {name: find_header(rows[:ROWS_SAMPLED], options) for name, rows in sheets.items()}
    with_header = [name for name in sheets if headers[name]]
    candidates = with_header or list(sheets)
    if len(candidates) > 1:
        raise GfnetError(f"{source} has the sheets {_list_names(candidates)}; choose one with --sheet")
    name = candidates[0]
    if len(sheets) > 1:
        log.warning("%s: reading only the sheet %r; --sheet chooses another", source, name)
    grid = make_grid(sheets[name], headers[name], delimiter="")
    return make_table(source, grid, headers[name], options)


def _filled_sheets(source: str, data: bytes, wanted: str | None) -> dict[str, list[Row]]:
    """The rows of the wanted sheet, or of all sheets, leaving out any that is empty."""
    with_merged_cells = ".ods" not in source.lower()  # calamine knows no merged cells there
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise GfnetError(f"{source} has no sheet {wanted!r}; it has {_list_names(book.sheet_names)}")
            names = [wanted] if wanted else book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=with_merged_cells) for name in names]
    except CalamineError as error:
        raise GfnetError(f"{source} is not a readable workbook: {error}") from error
    filled = [sheet for sheet in sheets if sheet.start is not None]
    return {sheet.name: _rows_of(sheet, with_merged_cells) for sheet in filled}


def _rows_of(sheet: Any, with_merged_cells: bool) -> list[Row]:
    rows = []
    for values in sheet.to_python():
        rows.append([as_text(value).replace("\r\n", "\n") for value in values])
    if with_merged_cells:
        _fill_merged_cells(rows, sheet)
    top, _ = sheet.start
    return [Row(line, cells) for line, cells in enumerate(rows, top + 1)]


def _fill_merged_cells(rows: list[list[str]], sheet: Any) -> None:
    """Copies a cell that is merged down a column into each of its rows. The rows begin at the sheet's `start`."""
    top, left = sheet.start
    width = len(rows[0])
    for (start_row, start_column), (end_row, _) in sheet.merged_cell_ranges:
        first = start_row - top
        last = end_row - top
        column = start_column - left
        if first >= 0 and 0 <= column < width:
            for cells in rows[first : last + 1]:
                cells[column] = rows[first][column]


def _list_names(names: list[str]) -> str:
    return ", ".join(map(repr, names))

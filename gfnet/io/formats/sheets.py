"""Excel and OpenDocument workbooks."""

import io
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from gfnet.errors import GfnetError
from gfnet.io.cells import as_text
from gfnet.io.formats.grid import ROWS_SAMPLED, Row, find_header, make_grid, make_table
from gfnet.io.formats.table import Options, Table
from gfnet.progress import log


def _rows(sheet: Any, merged: bool) -> list[Row]:
    """A cell that is merged down a column holds for each of its rows."""
    top, left = sheet.start
    rows = [[as_text(cell).replace("\r\n", "\n") for cell in cells] for cells in sheet.to_python()]
    for (first, column), (last, _) in sheet.merged_cell_ranges if merged else ():
        if first >= top and 0 <= column - left < len(rows[0]):
            for cells in rows[first - top : last - top + 1]:
                cells[column - left] = rows[first - top][column - left]
    return [Row(line, cells) for line, cells in enumerate(rows, top + 1)]


def _sheets(source: str, data: bytes, wanted: str | None) -> dict[str, list[Row]]:
    """Those that hold anything."""
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            if wanted is not None and wanted not in book.sheet_names:
                raise GfnetError(f"{source} has no sheet {wanted!r}; it has {', '.join(map(repr, book.sheet_names))}")
            merged = ".ods" not in source.lower()  # calamine knows no merged cells there
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=merged)
                for name in ([wanted] if wanted else book.sheet_names)
            ]
    except CalamineError as error:
        raise GfnetError(f"{source} is not a readable workbook: {error}") from error
    return {sheet.name: _rows(sheet, merged) for sheet in sheets if sheet.start is not None}


def read_workbook(source: str, data: bytes, options: Options) -> Table:
    """Of several sheets, the only one with a header."""
    sheets = _sheets(source, data, options.sheet)
    headers = {name: find_header(rows[:ROWS_SAMPLED], options) for name, rows in sheets.items()}
    chosen = [name for name, header in headers.items() if header] or list(sheets)
    if len(chosen) > 1:
        raise GfnetError(f"{source} has the sheets {', '.join(map(repr, chosen))}; choose one with --sheet")
    if not chosen:
        raise GfnetError(f"{source} is empty")
    if len(sheets) > 1:
        log.warning("%s: reading only the sheet %r; --sheet chooses another", source, chosen[0])
    header = headers[chosen[0]]
    return make_table(source, make_grid(sheets[chosen[0]], header, ""), header, options)

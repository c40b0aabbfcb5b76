"""Writes records as JSON Lines, or as a table for a spreadsheet."""

import csv
import io
import json
import math
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gfnet.text import inert

Record = dict[str, Any]

DELIMITERS = {".csv": ",", ".tsv": "\t"}
BYTE_ORDER_MARK = "\ufeff"  # by which Excel knows UTF-8
# JSON allows these inside a string, but many line readers split on them.
LINE_BREAK_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def serialise(records: Iterable[Record], suffix: str) -> Iterator[bytes]:
    """Yields the lines of an output file in UTF-8. NaN and infinity become null, or an empty cell.

    Args:
        records: Mappings that all have the same keys.
        suffix: The file's suffix. `.csv` and `.tsv` give a table with a header, and any other gives JSON Lines.
    """
    delimiter = DELIMITERS.get(suffix.lower())
    for index, record in enumerate(records):
        record = {key: _finite_or_none(value) for key, value in record.items()}
        if delimiter is None:
            text = _to_json(record) + "\n"
        else:
            text = _table_row(record.values(), delimiter)
            if index == 0:
                header = _table_row(record.keys(), delimiter)
                text = BYTE_ORDER_MARK + header + text
        yield text.encode(errors="backslashreplace")


def rename_clashing(columns: dict[str, list[Any]], reserved: Collection[str]) -> dict[str, list[Any]]:
    """The input's columns, with `input_` before each name that the output has reserved for a column of its own."""
    renamed = {}
    for name, values in columns.items():
        new_name = f"input_{name}" if name in reserved else name
        renamed[new_name] = values
    return renamed


def _finite_or_none(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _to_json(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.translate(LINE_BREAK_ESCAPES)


def _to_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return inert(_to_json(value))
    return inert(str(value))


def _table_row(values: Iterable[Any], delimiter: str) -> str:
    line = io.StringIO()
    writer = csv.writer(line, delimiter=delimiter)
    writer.writerow(map(_to_cell, values))
    return line.getvalue()

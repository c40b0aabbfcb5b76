"""Writes records as JSON Lines, or as a table for a spreadsheet."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

from gfnet.text import inert

SEPARATORS = {".csv": ",", ".tsv": "\t"}
# JSON allows these inside a string, but many line readers split on them.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str).translate(LINE_BREAKS)


def _cell(value: Any) -> str:
    return "" if value is None else inert(_json(value) if isinstance(value, list | dict) else str(value))


def _table_row(cells: Iterable[Any], separator: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=separator).writerow(map(_cell, cells))
    return line.getvalue()


def serialise(records: Iterable[dict[str, Any]], suffix: str) -> Iterator[bytes]:
    """The suffix of the file's name chooses the format. A table starts with the mark by which Excel knows UTF-8."""
    separator = SEPARATORS.get(suffix.lower())
    for number, record in enumerate(records):
        record = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in record.items()}
        if separator is None:
            text = _json(record) + "\n"
        else:
            text = ("" if number else "\ufeff" + _table_row(record, separator)) + _table_row(record.values(), separator)
        yield text.encode(errors="backslashreplace")

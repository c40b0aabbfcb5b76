"""JSON and JSON Lines."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gfnet.errors import GfnetError
from gfnet.io.formats.annotations import chosen, with_plain_labels
from gfnet.io.formats.table import Options, Table, names_in, plain

# Objects with ever new keys would make a table of quadratic size. So past this many fields, a rare one is no column.
ALL_FIELDS_UP_TO = 64
RARE = 0.01  # of the records


def _documents(source: str, text: str) -> list[Any]:
    """Values one after another, however they are laid out on lines."""
    decoder, values, place = json.JSONDecoder(strict=False), list[Any](), 0
    while (place := json.decoder.WHITESPACE.match(text, place).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, place = decoder.raw_decode(text, start := place)
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1) if not values else text.count("\n", 0, start) + 1
            raise GfnetError(f"{source}: line {line} is not valid JSON") from error
        values.append(value)
    return values


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        value = chosen(value)
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _records_in(source: str, whole: dict[str, Any]) -> list[Any]:
    """Of a file that is one object: pandas' layouts, records under a key, columns, or a single record."""
    values = list(whole.values())
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return [dict(zip(whole["columns"], row, strict=False)) for row in whole["data"]]
    tables = [name for name, value in whole.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) > 1:
        raise GfnetError(f"{source} holds several tables, under {', '.join(map(repr, tables))}; save one to a file")
    if tables:
        return whole[tables[0]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdecimal() for key in values[0]):
            return [{"key": key, **value} for key, value in whole.items()]
        rows = dict.fromkeys(key for value in values for key in value)
        return [{name: column.get(row) for name, column in whole.items()} for row in rows]
    return [whole]


def _column_names(records: list[dict[str, Any]], options: Options) -> list[str]:
    counts = Counter(name for record in records for name in record)
    if len(counts) <= ALL_FIELDS_UP_TO:
        return list(counts)
    wanted = options.known_names | names_in(options.keep)
    return [name for name, count in counts.items() if count > RARE * len(records) or plain(str(name)) in wanted]


def _is_spacy_pair(record: Any) -> bool:
    return isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict) and "cats" in record[1]


def read_json(source: str, text: str, options: Options) -> Table:
    """A string alone is a text, and an array's places are unnamed columns."""
    records = _documents(source, text)
    if len(records) == 1 and isinstance(whole := records[0], list | dict):
        records = whole if isinstance(whole, list) else _records_in(source, whole)
    if all(isinstance(record, str) for record in records):
        return Table.of(source, {"text": records})
    if all(map(_is_spacy_pair, records)):
        records = [{"text": own_text, **annotations} for own_text, annotations in records]
    if all(isinstance(record, list) and len(record) == len(records[0]) for record in records):
        return Table(source, [""] * len(records[0]), list(map(list, zip(*records, strict=True))))
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise GfnetError(f"{source}: record {number} is not a JSON object")
    records = with_plain_labels(source, records)
    flat = [dict(_flat(record)) if dict in map(type, record.values()) else record for record in records]
    names = _column_names(flat, options)
    return Table.of(source, {str(name): [record.get(name) for record in flat] for name in names})

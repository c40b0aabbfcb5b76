"""JSON and JSON Lines."""

import json
import re
from collections import Counter
from itertools import chain
from typing import Any

from gfnet.errors import GfnetError
from gfnet.io.formats.annotations import Record, is_exported, unwrap_choices, with_plain_labels
from gfnet.io.formats.table import Options, Table, names_in, normalise_name

# Objects with ever new keys would make a table of quadratic size. So past this many fields, a rare one is no column.
ALL_FIELDS_UP_TO = 64
RARE_SHARE = 0.01  # of the records
NOT_WHITESPACE = re.compile(r"[^ \t\n\r]")


def read_json(source: str, text: str, options: Options) -> Table:
    """Reads records that are objects, strings or arrays. A string is a text, and an array's items are unnamed columns.

    Args:
        source: Names the file in messages.
        text: One JSON value that holds the records, or one record after another.
        options: A rare field is a column only if they name it.
    """
    records = parse_values(source, text)
    if len(records) == 1:
        records = records_within(source, records[0])
    return table_of_records(source, records, options)


def table_of_records(source: str, records: list[Any], options: Options) -> Table:
    """The table of all of a file's records, which a labelling tool may have written."""
    if records and all(map(_is_spacy_pair, records)):
        records = [{"text": row_text, **annotations} for row_text, annotations in records]
    if records and _are_objects(records):
        records = with_plain_labels(source, records)
    return plain_table(source, records, options)


def is_from_a_tool(records: list[Any]) -> bool:
    """Whether `table_of_records` would take these records, of which there are some, for a labelling tool's."""
    if _are_objects(records):
        return is_exported(records)
    return all(map(_is_spacy_pair, records))


def plain_table(source: str, records: list[Any], options: Options, first_row: int = 1) -> Table:
    """The table of records that each stand by themselves. The first has the number `first_row` in its file."""
    if all(isinstance(record, str) for record in records):
        return Table(source, ["text"], [records], first_row)
    if _are_lists_of_one_length(records):
        columns = [list(column) for column in zip(*records, strict=True)]
        return Table(source, [""] * len(columns), columns, first_row)
    return _table_of_objects(source, records, options, first_row)


def parse_values(source: str, text: str, first_line: int = 1) -> list[Any]:
    """Parses values that follow one another, however they are laid out. The text starts on `first_line` of its file."""
    decoder = json.JSONDecoder(strict=False)
    values: list[Any] = []
    end = 0
    while True:
        next_character = NOT_WHITESPACE.search(text, end)
        if next_character is None:
            return values
        start = next_character.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            lines_before = getattr(error, "lineno", 1) - 1
            if values or first_line > 1:  # the parser notices a record that was cut short only on the next line
                lines_before = text.count("\n", 0, start)
            raise GfnetError(f"{source}: line {first_line + lines_before} is not valid JSON") from error
        values.append(value)


def records_within(source: str, whole: Any) -> list[Any]:
    """The records in a file's only value: an array, pandas' layouts, records under a key, columns, or one record."""
    if isinstance(whole, list):
        return whole
    if not isinstance(whole, dict) or not whole:
        return [whole]

    names = whole.get("columns")
    rows = whole.get("data")
    if isinstance(names, list) and isinstance(rows, list):  # pandas' `split`
        return [dict(zip(names, row, strict=False)) for row in rows]

    table_keys = [key for key, value in whole.items() if _is_list_of_objects(value)]
    if len(table_keys) > 1:
        listed = ", ".join(map(repr, table_keys))
        raise GfnetError(f"{source} holds several tables, under {listed}; save one to a file")
    if table_keys:
        return whole[table_keys[0]]

    values = list(whole.values())
    if _are_lists_of_one_length(values):  # a list for each column
        rows = zip(*values, strict=True)
        return [dict(zip(whole, row, strict=True)) for row in rows]
    if all(isinstance(value, dict) for value in values):
        return _records_of_nested_objects(whole)
    return [whole]


def _records_of_nested_objects(whole: dict[str, Record]) -> list[Record]:
    """Each inner object is a record, unless its keys are row numbers, as in pandas' `columns`."""
    first_inner = next(iter(whole.values()))
    if not all(key.isdecimal() for key in first_inner):
        return [{"key": key, **record} for key, record in whole.items()]
    row_numbers = dict.fromkeys(chain.from_iterable(whole.values()))
    records = []
    for row in row_numbers:
        records.append({name: column.get(row) for name, column in whole.items()})
    return records


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)


def _are_lists_of_one_length(values: list[Any]) -> bool:
    if not all(isinstance(value, list) for value in values):
        return False
    lengths = set(map(len, values))
    return len(lengths) == 1


def _is_spacy_pair(record: Any) -> bool:
    """Whether the record is `[text, {"cats": ...}]`."""
    if not isinstance(record, list) or len(record) != 2:
        return False
    return isinstance(record[1], dict) and "cats" in record[1]


def _are_objects(records: list[Any]) -> bool:
    return all(isinstance(record, dict) for record in records)


def _table_of_objects(source: str, records: list[Any], options: Options, first_row: int) -> Table:
    flat_records = []
    for number, record in enumerate(records, first_row):
        if not isinstance(record, dict):
            raise GfnetError(f"{source}: record {number} is not a JSON object")
        is_nested = dict in map(type, record.values())
        flat_records.append(_flatten(record) if is_nested else record)
    columns = {}
    for name in _column_names(flat_records, options):
        columns[str(name)] = [record.get(name) for record in flat_records]
    return Table(source, list(columns.keys()), list(columns.values()), first_row)


def _flatten(record: Record, prefix: str = "") -> Record:
    """The record with each nested field under a name such as `outer.inner`."""
    flat = {}
    for name, value in record.items():
        value = unwrap_choices(value)
        if isinstance(value, dict):
            flat.update(_flatten(value, prefix=f"{prefix}{name}."))
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def _column_names(records: list[Record], options: Options) -> list[str]:
    counts = Counter(chain.from_iterable(records))
    if len(counts) <= ALL_FIELDS_UP_TO:
        return list(counts)
    wanted = options.known_names | names_in(options.keep)
    names = []
    for name, count in counts.items():
        is_common = count > RARE_SHARE * len(records)
        if is_common or normalise_name(str(name)) in wanted:
            names.append(name)
    return names

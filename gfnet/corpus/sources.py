"""Opens a file or a `datasets` name as a table."""

import gzip
import io
import json
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import charset_normalizer

from gfnet.corpus.delimited import read_delimited
from gfnet.corpus.table import Table
from gfnet.errors import GfnetError
from gfnet.progress import log

# Left open, the detector reads real Windows-1252 files as Windows-1250.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
DELIMITED = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
OTHER_FILES = (".txt", ".json", ".xlsx", ".xls", ".zip", ".gz")


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise GfnetError(f"cannot decode {path}: {error}") from error
    match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise GfnetError(f"cannot decode {path}; name its encoding with --encoding")
    if match.encoding != "utf_8":
        log.info("%s: decoded as %s", path, match.encoding)
    return str(match)


def _read_text(path: Path, encoding: str | None) -> str:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GfnetError(f"{path} is not a whole gzip file: {error}") from error
    text = io.StringIO(_decode(path, data, encoding), newline=None).read()
    if not text.strip():
        raise GfnetError(f"{path} is empty")
    return text


def _json_lines(source: str, text: str) -> Table:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records.append(json.loads(line, strict=False))
            except ValueError as error:
                raise GfnetError(f"{source}: line {number} is not valid JSON; expected an object a line") from error
            if not isinstance(records[-1], dict):
                raise GfnetError(f"{source}: line {number} is not a JSON object")
    names = list(dict.fromkeys(name for record in records for name in record))
    return Table(source, names, [[record.get(name) for record in records] for name in names])


def _arrow(source: str, table: Any) -> Table:
    """Class numbers become their names where `datasets` recorded them; -1 is its mark for no label."""
    columns = [column.to_pylist() for column in table.columns]
    if b"huggingface" in (table.schema.metadata or {}):
        import datasets

        for i, feature in enumerate(datasets.Features.from_arrow_schema(table.schema).values()):
            if isinstance(feature, datasets.ClassLabel):
                columns[i] = [None if value is None or value < 0 else feature.names[value] for value in columns[i]]
    return Table(source, table.column_names, columns)


def _parquet(source: str) -> Table:
    import pyarrow.parquet

    try:
        return _arrow(source, pyarrow.parquet.read_table(source))
    except pyarrow.ArrowException as error:
        raise GfnetError(f"{source} is not a readable Parquet file: {error}") from error


def _dataset(source: str, split: str) -> Table:
    """`name`, `name:split` or `name:subset:split`."""
    import datasets

    name, *parts = source.split(":", 2)
    try:
        dataset = datasets.load_dataset(name, *parts[:-1], split=parts[-1] if parts else split)
    except Exception as error:  # the hub, fsspec and the builders share no base class
        raise GfnetError(f"{source} is neither a file nor a dataset that loads: {error}") from error
    return _arrow(source, dataset.with_format("arrow")[:])


def open_table(source: str, split: str, encoding: str | None, names: Collection[str], header: bool | None) -> Table:
    path = Path(source)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (*DELIMITED, *JSON_LINES, ".parquet", *OTHER_FILES) and not path.exists():
        raise GfnetError(f"there is no file {source}")
    if suffix in DELIMITED:
        return read_delimited(source, _read_text(path, encoding), names, header)
    if suffix in JSON_LINES:
        return _json_lines(source, _read_text(path, encoding))
    if suffix == ".parquet":
        return _parquet(source)
    if path.is_file():
        raise GfnetError(f"cannot read {source}: expected .csv, .tsv or .jsonl (each also as .gz), or .parquet")
    return _dataset(source, split)

"""Opens a file, a folder, standard input or a `datasets` name as a table."""

import re
import sys
from pathlib import Path

from gfnet.errors import GfnetError
from gfnet.io.formats.archives import gunzip, unzip
from gfnet.io.formats.decoding import decode
from gfnet.io.formats.delimited import is_a_table, read_delimited
from gfnet.io.formats.folders import holds_tables, read_folder
from gfnet.io.formats.lines import is_fasttext, read_fasttext, read_formatted_lines, read_lines
from gfnet.io.formats.records import read_json
from gfnet.io.formats.table import Options, Table

STANDARD_INPUT = "-"
DELIMITED = (".csv", ".tsv", ".tab", ".psv")
JSON = (".json", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (*DELIMITED, *JSON, *WORKBOOKS, ".parquet")
UNREADABLE = (".doc", ".docx", ".pdf", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".pkl", ".npy")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*["\[]')
STARTS_AS_ARFF = re.compile(r"(?:\s*+%.*+\n)*+\s*+@relation\s.*+\n(?:\s*+%.*+\n)*+\s*+@attribute\s", re.IGNORECASE)


def suffix_of(source: str) -> str:
    """That of the file's format, in lower case and without `.gz`."""
    return Path(Path(source).name.lower().removesuffix(".gz")).suffix


def _read_text(source: str, text: str, suffix: str, options: Options, needs_labels: bool) -> Table:
    """A name that tells no format, such as `.txt`, leaves it to the content."""
    if not text or text.isspace():
        raise GfnetError(f"{'standard input' if source == STANDARD_INPUT else source} is empty")
    if options.line_format:
        return read_formatted_lines(source, text, options.line_format)
    if options.lines:
        return read_lines(source, text)
    if STARTS_AS_ARFF.match(text):
        raise GfnetError(f"{source} is in Weka's ARFF format, which gfnet does not read; save it as CSV")
    if suffix == ".xls" and text.lstrip().startswith("<"):
        raise GfnetError(f"{source} is HTML or XML under a workbook's name; open it and save it as .xlsx or CSV")
    if suffix in JSON or (suffix not in DELIMITED and STARTS_AS_JSON.match(text)):
        return read_json(source, text, options)
    if is_fasttext(text):
        return read_fasttext(source, text)
    if suffix in (*DELIMITED, ".xls") or needs_labels or options.header or is_a_table(text, options):
        return read_delimited(source, text, options)
    return read_lines(source, text)


def _read_file(source: str, data: bytes, options: Options, needs_labels: bool) -> Table:
    if source.lower().endswith(".gz"):
        data = gunzip(source, data)
    if suffix_of(source) == ".zip":
        name, data = unzip(source, data, TABLES)
        source = f"{source}/{name}"
    suffix = suffix_of(source)
    if suffix == ".parquet":
        from gfnet.io.formats.arrow import read_parquet

        return read_parquet(source, data)
    # Many programs export a CSV file under the name `.xls`.
    if suffix in WORKBOOKS and (suffix != ".xls" or data.startswith(WORKBOOK_STARTS)):
        from gfnet.io.formats.sheets import read_workbook

        return read_workbook(source, data, options)
    text = decode(source, data, options.encoding)
    del data
    return _read_text(source, text, suffix, options, needs_labels)


def open_table(source: str, options: Options, needs_labels: bool) -> Table:
    path, suffix = Path(source), suffix_of(source)
    if source == STANDARD_INPUT:
        return _read_file(source, sys.stdin.buffer.read(), options, needs_labels)
    if path.is_dir() and not holds_tables(path):
        return read_folder(path, options)
    if path.is_dir() or not path.exists():
        if not path.exists() and suffix in (*TABLES, *UNREADABLE, ".txt", ".zip"):
            raise GfnetError(f"there is no file {source}")
        from gfnet.io.formats.arrow import read_dataset

        return read_dataset(source, options.split)
    if suffix in UNREADABLE:
        raise GfnetError(f"cannot read {source}: expected .csv, .tsv, .txt, .json, .jsonl, .xlsx, .parquet or a folder")
    return _read_file(source, path.read_bytes(), options, needs_labels)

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

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, *WORKBOOK_SUFFIXES, ".parquet")
UNREADABLE_SUFFIXES = (".doc", ".docx", ".pdf", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".pkl", ".npy")
FILE_SUFFIXES = (*TABLE_SUFFIXES, *UNREADABLE_SUFFIXES, ".txt", ".zip")  # no dataset's name ends like this

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*["\[]')
STARTS_AS_ARFF = re.compile(r"(?:\s*+%.*+\n)*+\s*+@relation\s.*+\n(?:\s*+%.*+\n)*+\s*+@attribute\s", re.IGNORECASE)


def open_table(source: str, options: Options, needs_labels: bool) -> Table:
    """Reads a source with the reader that its name or its content calls for.

    Args:
        source: A file, a folder, `-` for standard input, or a name that `datasets` loads.
        options: What the user said about it.
        needs_labels: If so, a text file of no clear format is read as a table, and not as a text a line.
    """
    if source == STANDARD_INPUT:
        return _read_file(source, sys.stdin.buffer.read(), options, needs_labels)
    path = Path(source)
    suffix = suffix_of(source)
    if path.is_dir():
        if holds_tables(path):
            return _read_dataset(source, options)
        return read_folder(path, options)
    if not path.exists():
        if suffix in FILE_SUFFIXES:
            raise GfnetError(f"there is no file {source}")
        return _read_dataset(source, options)
    if suffix in UNREADABLE_SUFFIXES:
        raise GfnetError(f"cannot read {source}: expected .csv, .tsv, .txt, .json, .jsonl, .xlsx, .parquet or a folder")
    return _read_file(source, path.read_bytes(), options, needs_labels)


def suffix_of(source: str) -> str:
    """The suffix that tells a file's format, in lower case: `.csv` for `Reviews.CSV.gz`."""
    name = Path(source).name.lower()
    return Path(name.removesuffix(".gz")).suffix


def _read_dataset(source: str, options: Options) -> Table:
    from gfnet.io.shards.opening import open_dataset

    return open_dataset(source, options.split)


def _read_file(source: str, data: bytes, options: Options, needs_labels: bool) -> Table:
    if source.lower().endswith(".gz"):
        data = gunzip(source, data)
    if suffix_of(source) == ".zip":
        name, data = unzip(source, data, TABLE_SUFFIXES)
        source = f"{source}/{name}"
    suffix = suffix_of(source)
    if suffix == ".parquet":
        from gfnet.io.formats.arrow import read_parquet

        return read_parquet(source, data)
    if _is_workbook(suffix, data):
        from gfnet.io.formats.sheets import read_workbook

        return read_workbook(source, data, options)
    text = decode(source, data, options.encoding)
    del data  # frees the bytes before the text is parsed
    return _read_text(source, text, suffix, options, needs_labels)


def _is_workbook(suffix: str, data: bytes) -> bool:
    if suffix == ".xls":  # many programs export a CSV file under this name
        return data.startswith(WORKBOOK_SIGNATURES)
    return suffix in WORKBOOK_SUFFIXES


def _read_text(source: str, text: str, suffix: str, options: Options, needs_labels: bool) -> Table:
    """Reads a text file. A suffix that tells no format, such as `.txt`, leaves it to the content."""
    if not text or text.isspace():
        name = "standard input" if source == STANDARD_INPUT else source
        raise GfnetError(f"{name} is empty")
    if options.line_format:
        return read_formatted_lines(source, text, options.line_format)
    if options.lines:
        return read_lines(source, text)
    if STARTS_AS_ARFF.match(text):
        raise GfnetError(f"{source} is in Weka's ARFF format, which gfnet does not read; save it as CSV")
    if suffix == ".xls" and text.lstrip().startswith("<"):
        raise GfnetError(f"{source} is HTML or XML under a workbook's name; open it and save it as .xlsx or CSV")
    if suffix in JSON_SUFFIXES:
        return read_json(source, text, options)
    if suffix not in DELIMITED_SUFFIXES and STARTS_AS_JSON.match(text):
        return read_json(source, text, options)
    if is_fasttext(text):
        return read_fasttext(source, text)
    is_named_as_a_table = suffix in DELIMITED_SUFFIXES or suffix == ".xls"
    if is_named_as_a_table or needs_labels or options.header or is_a_table(text, options):
        return read_delimited(source, text, options)
    return read_lines(source, text)

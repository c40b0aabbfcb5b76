"""Opens a file, a folder, standard input or a `datasets` name as a table."""

import gzip
import re
import sys
import zlib
from pathlib import Path

from gfnet.corpus.formats.decoding import decode
from gfnet.corpus.formats.delimited import is_a_table, read_delimited
from gfnet.corpus.formats.folders import holds_tables, read_folder
from gfnet.corpus.formats.lines import is_fasttext, read_fasttext, read_lines
from gfnet.corpus.formats.records import read_json
from gfnet.corpus.formats.table import Options, Table
from gfnet.errors import GfnetError

STANDARD_INPUT = "-"
DELIMITED = (".csv", ".tsv", ".tab", ".psv")
JSON = (".json", ".jsonl", ".ndjson")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNREADABLE = (".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".7z", ".pkl", ".npy")
STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*["\[]')


def _text_of(source: str, encoding: str | None) -> str:
    data = sys.stdin.buffer.read() if source == STANDARD_INPUT else Path(source).read_bytes()
    try:
        data = gzip.decompress(data) if source.lower().endswith(".gz") else data
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise GfnetError(f"{source} is not a whole gzip file: {error}") from error
    text = decode(source, data, encoding)
    if not text or text.isspace():
        raise GfnetError(f"{'standard input' if source == STANDARD_INPUT else source} is empty")
    return text


def _read_text(source: str, suffix: str, options: Options, needs_labels: bool) -> Table:
    """A name that tells no format, such as `.txt`, leaves it to the content."""
    text = _text_of(source, options.encoding)
    if options.lines:
        return read_lines(source, text)
    if suffix in JSON or (suffix not in DELIMITED and STARTS_AS_JSON.match(text)):
        return read_json(source, text)
    if is_fasttext(text):
        return read_fasttext(source, text)
    if suffix in DELIMITED or needs_labels or options.header or is_a_table(text, options):
        return read_delimited(source, text, options)
    return read_lines(source, text)


def open_table(source: str, options: Options, needs_labels: bool) -> Table:
    path = Path(source)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() and not holds_tables(path):
        return read_folder(path, options.encoding)
    if source != STANDARD_INPUT and (path.is_dir() or not path.exists()):
        if not path.exists() and suffix in (*DELIMITED, *JSON, *WORKBOOKS, *UNREADABLE, ".parquet", ".txt"):
            raise GfnetError(f"there is no file {source}")
        from gfnet.corpus.formats.arrow import read_dataset

        return read_dataset(source, options.split)
    if suffix in UNREADABLE:
        raise GfnetError(f"cannot read {source}: expected .csv, .tsv, .txt, .json, .jsonl, .xlsx, .parquet or a folder")
    if suffix == ".parquet":
        from gfnet.corpus.formats.arrow import read_parquet

        return read_parquet(path)
    if suffix in WORKBOOKS:
        from gfnet.corpus.formats.sheets import read_workbook

        return read_workbook(path, options)
    return _read_text(source, suffix, options, needs_labels)

"""A folder for each class, with a file for each text. A folder of text files alone has no labels."""

from pathlib import Path

from gfnet.corpus.formats.decoding import decode
from gfnet.corpus.formats.table import Table
from gfnet.errors import GfnetError
from gfnet.progress import log

CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz")
NOT_TEXT = (*TABLES, ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip", ".png", ".jpg", ".jpeg")


def _entries(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in CLUTTER
    )


def holds_tables(folder: Path) -> bool:
    """Whether it is a dataset's folder. Tables beside folders of texts are only notes on those."""
    entries = _entries(folder)
    inner = [path for entry in entries if entry.is_dir() for path in _entries(entry)]
    return any(path.suffix.lower() in TABLES for path in inner or entries) and ".txt" not in {p.suffix for p in inner}


def read_folder(folder: Path, encoding: str | None) -> Table:
    entries = _entries(folder)
    classes = [entry for entry in entries if entry.is_dir()]
    files = [path for own in classes for path in _entries(own)] if classes else entries
    if loose := [entry.name for entry in entries if classes and not entry.is_dir()]:
        log.warning("%s: leaving out %d files that are in no class's folder, such as %r", folder, len(loose), loose[0])
    for path in files:
        if path.is_dir():
            raise GfnetError(f"{path} is a folder within a class's; name the folder that holds one for each class")
        if path.suffix.lower() in NOT_TEXT:
            raise GfnetError(f"{path} is not a text file; a class's folder holds a plain file for each text")
    columns = {
        "file": [path.relative_to(folder).as_posix() for path in files],
        "text": [decode(str(path), path.read_bytes(), encoding) for path in files],
    }
    return Table.of(str(folder), columns | ({"label": [path.parent.name for path in files]} if classes else {}))

"""A folder for each class, with a file for each text. A folder of text files alone has no labels."""

from pathlib import Path

from gfnet.errors import GfnetError
from gfnet.io.formats.decoding import decode_files
from gfnet.io.formats.table import Options, Table
from gfnet.progress import log

CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz")
NOT_TEXT = (*TABLES, ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip", ".png", ".jpg", ".jpeg")
SPLITS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
UNLABELLED = "unsup"  # in a split, as in the IMDb reviews


def _entries(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name.lower() not in CLUTTER
    )


def holds_tables(folder: Path) -> bool:
    """Whether it is a dataset's folder. Tables beside folders of texts are only notes on those."""
    entries = _entries(folder)
    inner = [path for entry in entries if entry.is_dir() for path in _entries(entry)]
    return any(path.suffix.lower() in TABLES for path in inner or entries) and ".txt" not in {p.suffix for p in inner}


def _folder_of_split(folder: Path, split: str) -> Path:
    """`train/` or `test/`, if the classes' folders lie within those. Otherwise the folder itself."""
    subfolders = {entry.name.lower(): entry for entry in _entries(folder) if entry.is_dir()}
    training = [subfolders[name] for name in SPLITS["train"] if name in subfolders]
    if not training or not any(entry.is_dir() for entry in _entries(training[0])):
        return folder
    for name in SPLITS[split]:
        if name in subfolders:
            log.info("%s: reading %s/", folder, subfolders[name].name)
            return subfolders[name]
    raise GfnetError(f"{folder} has no folder {split}/; name the one to read, from {', '.join(subfolders)}")


def read_folder(folder: Path, options: Options) -> Table:
    folder = _folder_of_split(folder, options.split)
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
        "text": decode_files(str(folder), {str(path): path.read_bytes() for path in files}, options.encoding),
    }
    if classes:
        blank = UNLABELLED if folder.name.lower() in SPLITS["train"] else None
        columns["label"] = ["" if path.parent.name == blank else path.parent.name for path in files]
    return Table.of(str(folder), columns)

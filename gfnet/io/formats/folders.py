"""A folder for each class, with a file for each text. A folder of text files alone has no labels."""

from pathlib import Path

from gfnet.errors import GfnetError
from gfnet.io.formats.decoding import decode_files
from gfnet.io.formats.table import Options, Table
from gfnet.progress import log

CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")
DATASET_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".gz", ".bz2", ".zst")
NON_TEXT_SUFFIXES = (*DATASET_SUFFIXES, ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".zip", ".png", ".jpg", ".jpeg")
SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
UNLABELLED_FOLDER = "unsup"  # within the training split, as in the IMDb reviews


def holds_tables(folder: Path) -> bool:
    """Whether the folder holds a table's files, and not texts. Tables beside folders of texts are only notes on those.

    What starts with an underscore is Hadoop's or Spark's own, such as `_SUCCESS`, and tells nothing.
    """
    nested = _entries_within(_subfolders(folder))
    if any(path.suffix == ".txt" for path in nested):
        return False
    nested = [path for path in nested if not path.parent.name.startswith("_")]
    paths = [path for path in nested or _entries(folder) if not path.name.startswith("_")]
    if nested and paths and all(path.is_dir() for path in paths):  # partitions within partitions
        return any(map(holds_tables, _subfolders(folder)))
    return any(path.suffix.lower() in DATASET_SUFFIXES for path in paths)


def read_folder(folder: Path, options: Options) -> Table:
    """Reads text files as the columns `file`, `text` and, if they lie in a folder for each class, `label`.

    Args:
        folder: Holds the files, the classes' folders, or a folder of those for each split.
        options: They give the split and the encoding.
    """
    folder = _folder_of_split(folder, options.split)
    class_folders = _subfolders(folder)
    if class_folders:
        _warn_of_loose_files(folder)
        files = _entries_within(class_folders)
    else:
        files = _entries(folder)
    for path in files:
        _check_is_text_file(path)

    contents = {str(path): path.read_bytes() for path in files}
    columns = {
        "file": [path.relative_to(folder).as_posix() for path in files],
        "text": decode_files(str(folder), contents, options.encoding),
    }
    if class_folders:
        labels = [path.parent.name for path in files]
        if folder.name.lower() in SPLIT_FOLDERS["train"]:
            labels = ["" if label == UNLABELLED_FOLDER else label for label in labels]
        columns["label"] = labels
    return Table.of(str(folder), columns)


def _folder_of_split(folder: Path, split: str) -> Path:
    """`train/` or `test/`, if the classes' folders lie within those. Otherwise the folder itself."""
    subfolders = {path.name.lower(): path for path in _subfolders(folder)}
    training = [subfolders[name] for name in SPLIT_FOLDERS["train"] if name in subfolders]
    if not training or not _subfolders(training[0]):
        return folder
    for name in SPLIT_FOLDERS[split]:
        if name in subfolders:
            log.info("%s: reading %s/", folder, subfolders[name].name)
            return subfolders[name]
    raise GfnetError(f"{folder} has no folder {split}/; name the one to read, from {', '.join(subfolders)}")


def _warn_of_loose_files(folder: Path) -> None:
    loose = [path.name for path in _entries(folder) if not path.is_dir()]
    if loose:
        log.warning("%s: leaving out %d files that are in no class's folder, such as %r", folder, len(loose), loose[0])


def _check_is_text_file(path: Path) -> None:
    if path.is_dir():
        raise GfnetError(f"{path} is a folder within a class's; name the folder that holds one for each class")
    if path.suffix.lower() in NON_TEXT_SUFFIXES:
        raise GfnetError(f"{path} is not a text file; a class's folder holds a plain file for each text")


def _entries(folder: Path) -> list[Path]:
    """The folder's files and folders in order, apart from hidden ones and those that a system leaves about."""
    entries = []
    for path in folder.iterdir():
        name = path.name.lower()
        if not name.startswith(".") and name not in CLUTTER:
            entries.append(path)
    return sorted(entries)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir()]


def _entries_within(folders: list[Path]) -> list[Path]:
    entries = []
    for folder in folders:
        entries += _entries(folder)
    return entries

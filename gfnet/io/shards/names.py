"""What a shard's path tells: its format, its place in the order, its split and its partition's columns."""

import re
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from gfnet.io.formats.folders import SPLIT_FOLDERS

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
FORMATS = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")  # in order of preference
SPLIT_WORDS = SPLIT_FOLDERS | {"test": (*SPLIT_FOLDERS["test"], "eval", "evaluation")}
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
NUMBERED = re.compile(r"(.*?)\d+-of-(\d+)")  # as in train-00002-of-00008


class Shard(NamedTuple):
    """A file of a table.

    Attributes:
        path: Opens the file, and names it in messages.
        within: Its path from the folder that the user named, or from a glob's first wildcard.

    Example:
        >>> shard = Shard(Path("data/label=pos/test-1.jsonl.gz"), PurePath("label=pos/test-1.jsonl.gz"))
        >>> shard.format, shard.compression, shard.split, shard.partition
        ('.jsonl', 'gzip', 'test', {'label': 'pos'})
    """

    path: Path
    within: PurePath

    @property
    def compression(self) -> str | None:
        """Arrow's name for the compression of the whole file, if it has any."""
        return COMPRESSIONS.get(self.path.suffix.lower())

    @property
    def format(self) -> str:
        """The suffix that tells the format, in lower case."""
        plain = self.path.with_suffix("") if self.compression else self.path
        return plain.suffix.lower()

    @property
    def natural_order(self) -> tuple[list[list[str | int]], str]:
        """A key for sorting, by which `part-2` comes before `part-10`."""
        return [_letters_and_numbers(name) for name in self.within.parts], str(self.within)

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that Hive and Spark keep in folders' names, such as `label=pos`."""
        columns = {}
        for folder in self.within.parent.parts:
            name, equals, value = folder.partition("=")
            if name and equals:
                columns[unquote(name)] = None if value == HIVE_NULL else unquote(value)
        return columns

    @property
    def split(self) -> str | None:
        """`train`, `validation` or `test`, if the path says one. `train` gives way to the others."""
        found = []
        for name in self._names:
            splits = splits_in(name)
            if len(splits) == 1:  # a name such as `train_test_split` tells nothing
                found += splits
        held_back = [split for split in found if split != "train"]
        if held_back:
            return held_back[-1]
        return "train" if found else None

    def is_in(self, split: str) -> bool:
        """Whether the shard belongs to that split, which may have a name of the data's own."""
        for usual, words in SPLIT_WORDS.items():
            if split.lower() in words:
                return self.split == usual
        return any(_has_word(name, re.escape(split)) for name in self._names)

    @property
    def _names(self) -> list[str]:
        """The parts of the path that may name a split. A partition such as `topic=training` does not."""
        folders = self.within.parent.parts
        plain = [name for name in folders if "=" not in name or name.lower().startswith("split=")]
        return [*plain, self.within.name]


def splits_in(name: str) -> list[str]:
    """The usual splits that a name has a word for, as `test-0`, `my_test` and `testset` do, and `latest` does not."""
    splits = []
    for split, words in SPLIT_WORDS.items():
        if _has_word(name, f"({'|'.join(words)})(set|data)?"):
            splits.append(split)
    return splits


def _has_word(name: str, pattern: str) -> bool:
    return re.search(f"(?<![a-z]){pattern}(?![a-z])", name, re.IGNORECASE) is not None


def _letters_and_numbers(name: str) -> list[str | int]:
    runs = re.split(r"(\d+)", name)
    return [int(run) if run.isdecimal() else run for run in runs]

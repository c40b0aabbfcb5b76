"""Chooses the shards that a folder or a glob stands for."""

import glob
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

from gfnet.errors import GfnetError
from gfnet.io.formats.folders import CLUTTER, holds_tables
from gfnet.io.shards.names import FORMATS, NUMBERED, Shard, splits_in
from gfnet.progress import log

WILDCARD = re.compile(r"[*?\[]")
NAMED_SPLIT = re.compile(r"(.+):([\w+]+)")
EVERY_SPLIT = "all"
# What `datasets` and other programs write about a table, beside it.
NOTES = re.compile(r"(dataset_(dict|infos?)|state|config|metadata|manifest)\.json")
LISTS_SUBSETS = re.compile(rb"^configs:", re.MULTILINE)  # in a dataset's README


def find_shards(source: str, usual_split: str) -> list[Shard]:
    """The shards of a source in order, or none if it is another kind of source.

    Args:
        source: Shards are a folder or a glob, which may end in `:split`.
        usual_split: The split to read if the shards have splits and the source names none.
    """
    location, named_split = _location_and_split(source)
    path = Path(location)
    if path.is_dir():
        return _shards_of_folder(path, named_split, usual_split)
    if not path.exists() and WILDCARD.search(location):
        return _shards_of_glob(location, named_split, usual_split)
    return []


def files_matching(source: str) -> list[Path]:
    """Every table that a folder or a glob holds, whatever its split."""
    location, _ = _location_and_split(source)
    pattern = glob.escape(location) if Path(location).exists() else location
    return [shard.path for shard in _tables_matching(pattern, _fixed_part(location))]


def _location_and_split(source: str) -> tuple[str, str | None]:
    match = NAMED_SPLIT.fullmatch(source)
    if match is None or Path(source).exists():
        return source, None
    return match[1], match[2]


def _shards_of_folder(folder: Path, named_split: str | None, usual_split: str) -> list[Shard]:
    if not holds_tables(folder) or _has_subsets(folder):
        return []
    shards = _tables_matching(glob.escape(str(folder)), folder)
    if not shards:
        return []
    shards = _of_split(str(folder), shards, named_split, usual_split)
    shards = _of_main_format(folder, shards)
    _warn_of_missing(folder, shards)
    return shards


def _shards_of_glob(pattern: str, named_split: str | None, usual_split: str) -> list[Shard]:
    """A glob that matches only one split has chosen it."""
    root = _fixed_part(pattern)
    shards = _tables_matching(pattern, root)
    if not shards:
        raise GfnetError(f"{pattern} matches no file that ends in {', '.join(FORMATS)}")
    splits = {shard.split for shard in shards}
    if named_split or len(splits) > 1:
        return _of_split(pattern, shards, named_split, usual_split)
    [split] = splits
    spelt_out = splits_in(str(Path(pattern).relative_to(root)))
    if split not in (None, usual_split, *spelt_out):
        log.warning("%s matches only shards of the split %s, so those are read", pattern, split)
    return shards


def _has_subsets(folder: Path) -> bool:
    """Whether the folder is a copy of a hub's dataset, whose README tells `datasets` which files to read."""
    readme = folder / "README.md"
    return readme.is_file() and LISTS_SUBSETS.search(readme.read_bytes()) is not None


def _fixed_part(pattern: str) -> Path:
    return Path(*takewhile(lambda name: not WILDCARD.search(name), Path(pattern).parts))


def _tables_matching(pattern: str, root: Path) -> list[Shard]:
    """The tables that match, or lie anywhere in a folder that does, in natural order. `root` is above them all."""
    paths: set[Path] = set()
    for each in (pattern, f"{pattern}/**"):
        paths.update(map(Path, glob.glob(each, recursive=True)))  # noqa: PTH207  # `Path.glob` skips linked folders
    shards = [Shard(path, path.relative_to(root)) for path in paths if not path.is_dir()]
    tables = [shard for shard in shards if shard.format in FORMATS and not _is_clutter(shard)]
    return sorted(tables, key=lambda shard: shard.natural_order)


def _is_clutter(shard: Shard) -> bool:
    """Hadoop and Spark start the names of their own files and unfinished work with an underscore."""
    for name in shard.within.parts:
        if name.lower() in CLUTTER or (name.startswith("_") and "=" not in name):
            return True
    return NOTES.fullmatch(shard.path.name) is not None


def _of_split(location: str, shards: list[Shard], named_split: str | None, usual_split: str) -> list[Shard]:
    """The shards of the named split or else the usual one. If no shard has a split, all are of `train`."""
    present = sorted({shard.split for shard in shards if shard.split})
    if named_split == EVERY_SPLIT or (not present and named_split in (None, "train")):
        return shards
    wanted = named_split or usual_split
    chosen: list[Shard] = []
    for split in wanted.split("+"):
        found = [shard for shard in shards if shard.is_in(split)]
        if not found:
            endings = " or ".join(f":{name}" for name in (*present, EVERY_SPLIT))
            raise GfnetError(f"{location} has no shards of the split {split}; end its name with {endings}")
        chosen += found

    log.info("%s: reading the split %s, which has %d of the %d files", location, wanted, len(chosen), len(shards))
    unmarked = [shard for shard in shards if shard.split is None]
    if unmarked and not named_split:
        left_out = f"{len(unmarked)} files of no split, such as {unmarked[0].within}"
        log.warning("%s: leaving out %s; %s:%s reads every file", location, left_out, location, EVERY_SPLIT)
    return chosen


def _of_main_format(folder: Path, shards: list[Shard]) -> list[Shard]:
    """A folder may hold the same rows in another format too, or tables about them."""
    counts = Counter(shard.format for shard in shards)
    main = max(FORMATS, key=counts.__getitem__)
    others = [shard.within for shard in shards if shard.format != main]
    if others:
        log.warning("%s: leaving out %d files that are not %s, such as %s", folder, len(others), main, others[0])
    return [shard for shard in shards if shard.format == main]


def _warn_of_missing(folder: Path, shards: list[Shard]) -> None:
    """A name such as `train-00002-of-00008` tells how many shards there should be."""
    matches = filter(None, (NUMBERED.match(str(shard.within)) for shard in shards))
    counts = Counter(match.groups() for match in matches)
    for (start, total), count in counts.items():
        if count < int(total):
            log.warning("%s has only %d of the %d shards %s*-of-%s", folder, count, int(total), start, total)

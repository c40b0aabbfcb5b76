"""Labels in files that are one class in several spellings: in another letter case, or as `1` and `1.0`."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from gfnet.data.labels import Label, count_classes
from gfnet.progress import log

WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")  # `007` is a code, and not the number 7
MERGES_LOGGED = 5


def merge_spellings(source: str, labels: Sequence[Label | None], known: Collection[str] = ()) -> list[Label | None]:
    """Spells each label as the known classes do, or else in the way that is most frequent, and logs what changed.

    Args:
        source: Names the file in the log.
        labels: Each row's label.
        known: A model's classes. A label that is one of these stays as it is, even if another differs only in spelling.

    Example:
        >>> merge_spellings("reviews.csv", ["pos", "Pos", "pos", "1.0"])
        ['pos', 'pos', 'pos', '1']
    """
    new_names = _choose_new_names(labels, set(known))
    if not new_names:
        return list(labels)
    _log_merges(source, new_names)
    renamed = {label: _rename(label, new_names) for label in set(labels)}
    return [renamed[label] for label in labels]


def _choose_new_names(labels: Sequence[Label | None], known: set[str]) -> dict[str, str]:
    """The preferred spelling of each name that has another."""
    preferred = {_comparison_key(name): name for name in sorted(known)}
    counts = count_classes(labels)
    most_frequent_first = sorted(counts, key=lambda name: (-counts[name], name))
    new_names = {}
    for name in most_frequent_first:
        spelling = preferred.setdefault(_comparison_key(name), _without_decimals(name))
        if spelling != name and name not in known:
            new_names[name] = spelling
    return new_names


def _comparison_key(name: str) -> str:
    composed = unicodedata.normalize("NFC", _without_decimals(name))
    return composed.casefold()


def _without_decimals(name: str) -> str:
    match = WHOLE_NUMBER.fullmatch(name)
    return match[1] if match else name


def _rename(label: Label | None, new_names: dict[str, str]) -> Label | None:
    if label is None:
        return None
    if isinstance(label, str):
        return new_names.get(label, label)
    names = {new_names.get(name, name) for name in label}
    return tuple(sorted(names))


def _log_merges(source: str, new_names: dict[str, str]) -> None:
    merges = [f"{old!r} as {new!r}" for old, new in new_names.items()]
    shown = ", ".join(merges[:MERGES_LOGGED])
    if len(merges) > MERGES_LOGGED:
        shown += f" and {len(merges) - MERGES_LOGGED} more"
    log.warning("%s: reading the label %s; --exact-labels keeps labels as they are typed", source, shown)

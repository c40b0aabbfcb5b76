"""Labels in files that are one class in several spellings: in another letter case, or as `1` and `1.0`."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from gfnet.data.labels import Label, count_classes
from gfnet.progress import log

WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")  # `007` is a code, and not the number 7
MERGES_LOGGED = 5


def _without_decimals(name: str) -> str:
    return number[1] if (number := WHOLE_NUMBER.fullmatch(name)) else name


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", _without_decimals(name)).casefold()


def merge_spellings(source: str, labels: Sequence[Label | None], known: Collection[str] = ()) -> list[Label | None]:
    """Spells each label as the `known` classes do, or else in the way that is most frequent.

    A label that is itself a known class stays as it is, even if another known class differs only in spelling.
    """
    known = set(known)
    usual = {_key(name): name for name in sorted(known)}
    counts = count_classes(labels)
    renamed = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spelling = usual.setdefault(_key(name), _without_decimals(name))
        if spelling != name and name not in known:
            renamed[name] = spelling
    if not renamed:
        return list(labels)

    shown = ", ".join(f"{old!r} as {new!r}" for old, new in list(renamed.items())[:MERGES_LOGGED])
    more = f" and {len(renamed) - MERGES_LOGGED} more" if len(renamed) > MERGES_LOGGED else ""
    log.warning("%s: reading the label %s%s; --exact-labels keeps labels as they are typed", source, shown, more)

    def respelt(label: Label | None) -> Label | None:
        if isinstance(label, tuple):
            return tuple(sorted({renamed.get(name, name) for name in label}))
        return label and renamed.get(label, label)

    return list(map(respelt, labels))

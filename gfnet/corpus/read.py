"""Texts and labels from a user's table."""

import math
from collections.abc import Sequence

from gfnet.corpus.corpus import Corpus
from gfnet.corpus.sources import open_table
from gfnet.corpus.table import USUAL_NAMES, Table, plain
from gfnet.errors import GfnetError
from gfnet.progress import log

MAX_CHARACTERS = 10_000_000


def _strings(table: Table, column: int) -> list[str]:
    strings = []
    for row, value in enumerate(table.columns[column], 1):
        if isinstance(value, list | dict | bytes):
            where = f"{table.source}: row {row} of column {table.names[column]!r}"
            raise GfnetError(f"{where} holds a {type(value).__name__}; expected a single text or label")
        if isinstance(value, float):  # a column of whole numbers with blanks is often stored as floats
            value = None if math.isnan(value) else int(value) if value.is_integer() else value
        string = "" if value is None else str(value).strip()
        if len(string) > MAX_CHARACTERS:
            raise GfnetError(f"{table.source}: row {row} is longer than the limit of {MAX_CHARACTERS:,} characters")
        strings.append(string.encode(errors="replace").decode())  # JSON can hold half an emoji
    return strings


def _holds_prose(table: Table, column: int) -> bool:
    """Tells texts from ids, unless the table has nothing else."""
    values = table.columns[column][:1000]
    return len(table.names) == 1 or any(isinstance(value, str) and len(value.split()) > 2 for value in values)


def _columns(table: Table, asked: dict[str, str | None], roles: Sequence[str]) -> list[int]:
    """Each role's column: the one asked for, the one named for it, or for the text the only one left."""
    found = {role: table.find(name) if name else table.guess(role) for role, name in asked.items()}
    for role in roles:
        left = [i for i in range(len(table.names)) if i not in found.values()]
        if found[role] is None and role == "text" and len(left) == 1 and _holds_prose(table, left[0]):
            found[role] = left[0]
        if found[role] is None:
            raise GfnetError(f"{table.source}: name the {role} column with --{role}; {table.listing}")
    columns = [column for role in roles if (column := found[role]) is not None]
    if len(set(columns)) < len(columns):
        raise GfnetError(f"{table.source}: the text and the label are the same column; pass --text and --label")
    return columns


def read_corpus(
    source: str,
    *,
    labels: bool = True,
    text: str | None = None,
    label: str | None = None,
    keep: Sequence[str] = (),
    encoding: str | None = None,
    header: bool | None = None,
    split: str = "train",
) -> Corpus:
    """Reads a file or a `datasets` name. Without `labels`, any label column is left unread."""
    given = [plain(name) for name in (text, label) if name and not name.isdecimal()]
    table = open_table(source, split, encoding, {*USUAL_NAMES["text"], *USUAL_NAMES["label"], *given}, header)
    if not table.columns or not table.columns[0]:
        raise GfnetError(f"{source} has no rows")
    columns = _columns(table, {"text": text, "label": label if labels else None}, ("text", "label")[: 1 + labels])
    texts = _strings(table, columns[0])
    used = " and ".join(repr(table.names[i] or i + 1) for i in columns)
    log.info("%s: %s rows of %s", source, f"{len(texts):,}", used)
    return Corpus(
        texts,
        [name or None for name in _strings(table, columns[1])] if labels else [None] * len(texts),
        {table.names[table.find(name)] or name: table.columns[table.find(name)] for name in keep},
    )

"""Texts and labels from a user's table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.cells import as_labels, as_texts, labels_in_columns
from gfnet.io.columns import by_name, guess
from gfnet.io.formats.sources import STANDARD_INPUT, TABLES, open_table, suffix_of
from gfnet.io.formats.table import AmbiguousTable, Options, Table
from gfnet.io.spellings import merge_spellings
from gfnet.progress import log

JOINT = "\n\n"  # between text columns; it ends a sentence


def _name(table: Table, column: int) -> str:
    return table.names[column] or str(column + 1)


def _where(table: Table, column: int) -> str:
    return f"column {_name(table, column)!r} in {table.source}"


def _columns(table: Table, options: Options, labels: bool | None) -> tuple[list[int], list[int]]:
    texts, marks = table.find_all(options.text), table.find_all(options.label) if labels is not False else []
    if set(texts) & set(marks or (by_name(table, "label", []) if labels and len(table.names) == 2 else ())):
        raise GfnetError(f"{table.source}: the text and the label are the same column; pass --text and --label")
    texts = texts or [guess(table, "text", marks or by_name(table, "label", []))]
    try:
        return texts, marks if marks or labels is False else [guess(table, "label", texts)]
    except GfnetError as error:
        if labels:
            raise
        log.warning("no labels were found: %s", error)
        return texts, []


def _labels(table: Table, columns: list[int], separator: str | None) -> list[Label | None]:
    if len(columns) > 1:
        return labels_in_columns({_name(table, i).strip(): table.columns[i] for i in columns}, table.source)
    if not columns:
        return [None] * len(table.columns[0])
    return as_labels(table.columns[columns[0]], _where(table, columns[0]), separator)


def read_corpus(
    source: str,
    *,
    labels: bool | None = True,
    classes: Collection[str] = (),
    usual: Mapping[str, Any] | None = None,
    **given: Any,
) -> Corpus:
    """Reads a file, a folder, `-` or a `datasets` name, under the `Options` given.

    With `labels` false, any label column is left unread, and with None there need not be one.
    `usual` is another corpus's `reading`, which holds here too as far as the table has those columns.
    A label that differs from one of the `classes` only in its spelling becomes that class.
    """
    try:
        corpus = _read(source, labels, usual or {}, given)
    except AmbiguousTable as error:
        is_plain_file = source == STANDARD_INPUT or (Path(source).is_file() and suffix_of(source) not in TABLES)
        if not labels or not is_plain_file or given.get("line_format"):
            raise
        raise GfnetError(f"{error}; or if it is no table, pass a --line-format such as '{{label}} {{text}}'") from error
    if corpus.reading["exact_labels"]:
        return corpus
    return replace(corpus, labels=merge_spellings(source, corpus.labels, classes))


def _read(source: str, labels: bool | None, usual: Mapping[str, Any], given: Mapping[str, Any]) -> Corpus:
    options = Options(**given)
    wider = {role: [*getattr(options, role), *usual.get(role, ())] for role in ("text", "label")}
    table = open_table(source, replace(options, **wider), bool(labels))  # type: ignore[arg-type]
    if not table.columns or not table.columns[0]:
        raise GfnetError(f"{source} has no rows")
    known = {role: usual[role] for role in wider if role in usual and all(map(table.has, usual[role]))}
    options = Options(**{**usual, "text": (), "label": (), **known, **{k: v for k, v in given.items() if v}})

    texts, marks = _columns(table, options, labels)
    if len(usual.get("text", ())) > len(texts) and not given.get("text"):
        log.warning("the model was trained on the columns %s together, which %s lacks", usual["text"], source)
    parts = [as_texts(table.columns[i], _where(table, i)) for i in texts]
    joined = parts[0] if len(parts) == 1 else [JOINT.join(filter(None, own)) for own in zip(*parts, strict=True)]
    log.info("%s: %s rows of %s", source, f"{len(joined):,}", ", ".join(repr(_name(table, i)) for i in texts + marks))
    reading: dict[str, Any] = {"label_separator": options.label_separator, "exact_labels": options.exact_labels}
    for role, columns in (("text", texts), ("label", marks)):
        if columns and all(table.names[i] for i in columns):
            reading[role] = [table.names[i] for i in columns]
    kept = {_name(table, i): table.columns[i] for i in table.find_all(options.keep)}
    return Corpus(joined, _labels(table, marks, options.label_separator), kept, reading)

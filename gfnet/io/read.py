"""Texts and labels from a user's table."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.cells import as_texts
from gfnet.io.columns import choose_columns
from gfnet.io.formats.sources import STANDARD_INPUT, TABLE_SUFFIXES, open_table, suffix_of
from gfnet.io.formats.table import AmbiguousTable, Options, Table
from gfnet.io.labels import as_labels, labels_in_columns
from gfnet.io.spellings import merge_spellings
from gfnet.progress import log

TEXT_SEPARATOR = "\n\n"  # between text columns; it ends a sentence


def read_corpus(
    source: str,
    *,
    labels: bool | None = True,
    classes: Collection[str] = (),
    usual: Mapping[str, Any] | None = None,
    **given: Any,
) -> Corpus:
    """Reads a corpus in any of the formats that docs/data.md lists.

    Args:
        source: A file, a folder, `-` for standard input, or a name that `datasets` loads.
        labels: True if there must be a label column, None if there may be one, and False to leave any unread.
        classes: A label that differs from one of these only in its spelling becomes that class.
        usual: Another corpus's `reading`, which holds here too as far as this table has those columns.
        **given: Fields of `Options`, which say what the file leaves ambiguous.

    Raises:
        GfnetError: With the cause and its cure, if the source is damaged or can be read in several ways.

    Example:
        >>> train = read_corpus("train.csv", text=["title", "body"])
        >>> new = read_corpus("new.csv", labels=False, usual=train.reading)
    """
    try:
        corpus = _read(source, labels, usual or {}, given)
    except AmbiguousTable as error:
        if labels and _may_be_lines(source) and not given.get("line_format"):
            advice = "or if it is no table, pass a --line-format such as '{label} {text}'"
            raise GfnetError(f"{error}; {advice}") from error
        raise
    if corpus.reading["exact_labels"]:
        return corpus
    return replace(corpus, labels=merge_spellings(source, corpus.labels, classes))


def _may_be_lines(source: str) -> bool:
    """Whether the source is a file whose name does not call it a table."""
    if source == STANDARD_INPUT:
        return True
    return Path(source).is_file() and suffix_of(source) not in TABLE_SUFFIXES


def _read(source: str, labels: bool | None, usual: Mapping[str, Any], given: Mapping[str, Any]) -> Corpus:
    table = open_table(source, _options_for_opening(usual, given), needs_labels=bool(labels))
    if not table.columns or not table.columns[0]:
        raise GfnetError(f"{source} has no rows")
    options = _options_for_table(table, usual, given)
    text_columns, label_columns = choose_columns(table, options, labels)
    usual_text = usual.get("text", ())
    if len(usual_text) > len(text_columns) and not given.get("text"):
        log.warning("the model was trained on the columns %s together, which %s lacks", usual_text, source)

    texts = _read_texts(table, text_columns)
    titles = [repr(table.title(column)) for column in text_columns + label_columns]
    log.info("%s: %s rows of %s", source, f"{len(texts):,}", ", ".join(titles))
    kept = {table.title(column): table.columns[column] for column in table.find_all(options.keep)}
    return Corpus(
        texts,
        labels=_read_labels(table, label_columns, options.label_separator),
        kept=kept,
        reading=_options_to_remember(table, options, text_columns, label_columns),
    )


def _options_for_opening(usual: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    """The given options with the usual columns added, since any of those names marks a row as the header."""
    options = Options(**given)
    text = [*options.text, *usual.get("text", ())]
    label = [*options.label, *usual.get("label", ())]
    return replace(options, text=text, label=label)


def _options_for_table(table: Table, usual: Mapping[str, Any], given: Mapping[str, Any]) -> Options:
    """The usual options as far as the table has their columns, overridden by the given ones."""
    fields = dict(usual)
    for role in ("text", "label"):
        names = usual.get(role, ())
        if not all(table.has(name) for name in names):
            del fields[role]
    for field, value in given.items():
        if value:
            fields[field] = value
    return Options(**fields)


def _options_to_remember(table: Table, options: Options, texts: list[int], labels: list[int]) -> dict[str, Any]:
    """The options that would read a like file alike. Columns without names are left to be found again."""
    reading: dict[str, Any] = {"label_separator": options.label_separator, "exact_labels": options.exact_labels}
    for role, columns in (("text", texts), ("label", labels)):
        names = [table.names[column] for column in columns]
        if names and all(names):
            reading[role] = names
    return reading


def _read_texts(table: Table, columns: list[int]) -> list[str]:
    """Each row's text, which joins its filled cells in these columns."""
    parts = [as_texts(table.columns[column], _describe(table, column)) for column in columns]
    if len(parts) == 1:
        return parts[0]
    texts = []
    for cells in zip(*parts, strict=True):
        filled = filter(None, cells)
        texts.append(TEXT_SEPARATOR.join(filled))
    return texts


def _read_labels(table: Table, columns: list[int], separator: str | None) -> list[Label | None]:
    if not columns:
        return [None] * len(table.columns[0])
    if len(columns) == 1:
        column = columns[0]
        return as_labels(table.columns[column], _describe(table, column), separator)
    cells_by_title = {table.title(column).strip(): table.columns[column] for column in columns}
    return labels_in_columns(cells_by_title, table.source)


def _describe(table: Table, column: int) -> str:
    return f"column {table.title(column)!r} in {table.source}"

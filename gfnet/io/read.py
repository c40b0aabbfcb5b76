"""Texts and labels from a user's table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label
from gfnet.data.store import Store
from gfnet.data.stored_texts import StoredTexts
from gfnet.errors import GfnetError
from gfnet.io.cells import as_texts
from gfnet.io.columns import choose_columns
from gfnet.io.formats.sources import STANDARD_INPUT, TABLE_SUFFIXES, open_table, suffix_of
from gfnet.io.formats.table import AmbiguousTable, Options, Table
from gfnet.io.labels import as_labels, labels_in_columns
from gfnet.io.shards.finding import find_shards
from gfnet.io.shards.table import ShardedTable
from gfnet.io.spellings import merge_spellings
from gfnet.progress import log

TEXT_SEPARATOR = "\n\n"  # between text columns; it ends a sentence
NO_ROWS = Corpus([], [])


class _Request(NamedTuple):
    """Those arguments of `read_corpus`."""

    source: str
    labels: bool | None
    usual: Mapping[str, Any]
    given: Mapping[str, Any]


def read_corpus(
    source: str,
    *,
    labels: bool | None = True,
    classes: Collection[str] = (),
    usual: Mapping[str, Any] | None = None,
    store: Store | None = None,
    **given: Any,
) -> Corpus:
    """Reads a corpus in any of the formats that docs/data.md lists.

    Args:
        source: A file, a folder, a glob, `-` for standard input, or a name that `datasets` loads.
        labels: True if there must be a label column, None if there may be one, and False to leave any unread.
        classes: A label that differs from one of these only in its spelling becomes that class.
        usual: Another corpus's `reading`, which holds here too as far as this table has those columns.
        store: Keeps the texts of shards. Its ranks call this together and share the work, but only the main rank gets
            any rows. By default, this process is alone and uses the temporary folder.
        **given: Fields of `Options`, which say what the file leaves ambiguous.

    Raises:
        GfnetError: With the cause and its cure, if the source is damaged or can be read in several ways.

    Example:
        >>> train = read_corpus("train.csv", text=["title", "body"])
        >>> new = read_corpus("new.csv", labels=False, usual=train.reading)
    """
    store = store or Store()
    request = _Request(source, labels, usual or {}, given)
    opening = _options_for_opening(request.usual, given)
    shards = store.on_main_rank(partial(find_shards, source, opening.split))
    if shards:
        from gfnet.io.shards.opening import open_shards  # Arrow is slow to import

        corpus = _read_table(open_shards(source, shards, opening, store), request, store)
    else:
        read = partial(_read_alone, request, opening, Store(folder=store.folder))
        corpus = store.for_main_rank(read, otherwise=NO_ROWS)
    if corpus is NO_ROWS or corpus.reading["exact_labels"]:
        return corpus
    return replace(corpus, labels=merge_spellings(source, corpus.labels, classes))


def _read_alone(request: _Request, opening: Options, store: Store) -> Corpus:
    """Reads a source that only one process opens."""
    try:
        table = open_table(request.source, opening, needs_labels=bool(request.labels))
        return _read_table(table, request, store)
    except AmbiguousTable as error:
        if request.labels and _may_be_lines(request.source) and not opening.line_format:
            advice = "or if it is no table, pass a --line-format such as '{label} {text}'"
            raise GfnetError(f"{error}; {advice}") from error
        raise


def _may_be_lines(source: str) -> bool:
    """Whether the source is a file whose name does not call it a table."""
    if source == STANDARD_INPUT:
        return True
    return Path(source).is_file() and suffix_of(source) not in TABLE_SUFFIXES


def _read_table(table: Table, request: _Request, store: Store) -> Corpus:
    """All of the store's ranks call this together. They share out the texts, and the main rank does the rest."""
    if not table.columns or not len(table.columns[0]):
        raise GfnetError(f"{request.source} has no rows")
    options = _options_for_table(table, request.usual, request.given)
    text_columns, label_columns = store.on_main_rank(partial(_choose_columns, table, options, request))

    texts: Sequence[str]
    if isinstance(table, ShardedTable):
        blocks = table.local_blocks(text_columns, store)
        texts = StoredTexts.write((_read_texts(block, range(len(text_columns))) for block in blocks), store)
    else:
        texts = _read_texts(table, text_columns)

    def with_labels() -> Corpus:
        titles = [repr(table.title(column)) for column in text_columns + label_columns]
        log.info("%s: %s rows of %s", request.source, f"{len(texts):,}", ", ".join(titles))
        kept = {table.title(column): list(table.columns[column]) for column in table.find_all(options.keep)}
        return Corpus(
            texts,
            labels=_read_labels(table, label_columns, options.label_separator),
            kept=kept,
            reading=_options_to_remember(table, options, text_columns, label_columns),
        )

    return store.for_main_rank(with_labels, otherwise=NO_ROWS)


def _choose_columns(table: Table, options: Options, request: _Request) -> tuple[list[int], list[int]]:
    """The text columns and the label columns. It tells the user of any that a model or a shard would miss."""
    text_columns, label_columns = choose_columns(table, options, request.labels)
    usual_text = request.usual.get("text", ())
    if len(usual_text) > len(text_columns) and not request.given.get("text"):
        log.warning("the model was trained on the columns %s together, which %s lacks", usual_text, request.source)
    if isinstance(table, ShardedTable):
        table.check_shards_have(text_columns, label_columns)
    return text_columns, label_columns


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


def _read_texts(table: Table, columns: Iterable[int]) -> list[str]:
    """Each row's text, which joins its filled cells in these columns."""
    parts = [as_texts(table.columns[column], _describe(table, column), table.first_row) for column in columns]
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

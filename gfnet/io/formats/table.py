"""What every reader takes, `Options`, and what it returns, a `Table`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from gfnet.errors import GfnetError

# A column called `text` or `label` wins outright. One with another of these names is taken if it is the only match.
USUAL_NAMES = {
    "text": ("text", "sentence", "document", "content", "body", "review", "message", "comment", "tweet", "abstract"),
    "label": ("label", "labels", "class", "category", "target", "topic", "sentiment", "intent", "tags", "categories"),
}
COLUMNS_LISTED = 20
CHARACTERS_LISTED = 30


class AmbiguousTable(GfnetError):
    """The rows or the columns of a table cannot be made out."""


def normalise_name(name: str) -> str:
    """A column's name in the form in which names are compared: without letter case or surrounding spaces."""
    return name.strip().casefold()


def names_in(columns: Sequence[str]) -> set[str]:
    """Every name that options such as `--text title,body` could mean, whole or cut at commas. Numbers are left out."""
    names = []
    for option in columns:
        names.append(option)
        names.extend(option.split(","))
    return {normalise_name(name) for name in names if not name.isdecimal()}


def has_few_values(column: Sequence[str]) -> bool:
    """Whether the filled cells vary, but repeat twice on average. Labels do, and texts and ids do not."""
    stripped = map(str.strip, column)
    values = [value for value in stripped if value]
    distinct = len(set(values))
    return 2 <= distinct <= len(values) / 2


@dataclass(frozen=True)
class Options:
    """What a user says about a file. A column is given by its name, or by its number from 1.

    Attributes:
        text: The text columns, which are joined.
        label: The label column, or several.
        label_separator: What stands between the labels in a cell, or "none".
        encoding: The encoding of a text file.
        header: Whether the first row names the columns. With None, the rows must show it.
        sheet: The sheet of a workbook.
        lines: Whether every line is a text, whatever it holds.
        line_format: The form of lines with a label, such as "{label} {text}".
        exact_labels: Whether labels that differ only in spelling stay apart.
        keep: Further columns to keep as they are.
        split: The split of a dataset, or of a folder that has one for each.
    """

    text: Sequence[str] = ()
    label: Sequence[str] = ()
    label_separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    lines: bool = False
    line_format: str | None = None
    exact_labels: bool = False
    keep: Sequence[str] = ()
    split: str = "train"

    @property
    def known_names(self) -> set[str]:
        """The column names that mark a row as the header: the usual ones, and those that the user gave."""
        given = names_in([*self.text, *self.label])
        return given.union(USUAL_NAMES["text"], USUAL_NAMES["label"])


class Column(Protocol):
    """A column's values. They may lie on disk, so they are gone through in order and not indexed."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...


@dataclass(frozen=True)
class Table:
    """Columns of equal length, before any is chosen as the text or the label.

    Attributes:
        source: Names the table in messages.
        names: Each column's name, which is empty if it has none.
        columns: Each column's values, as the format gave them.
        first_row: The first row's number in messages. It is past 1 if the table is a later part of a file.
    """

    source: str
    names: list[str]
    columns: Sequence[Column]
    first_row: int = 1

    @classmethod
    def of(cls, source: str, columns: Mapping[str, list[Any]]) -> Self:
        """The table with these columns under these names."""
        return cls(source, list(columns.keys()), list(columns.values()))

    def title(self, column: int) -> str:
        """What to call the column with that index: its name, or else its number from 1."""
        return self.names[column] or str(column + 1)

    def has(self, name: str) -> bool:
        """Whether a column has that name, in any letter case."""
        return normalise_name(name) in map(normalise_name, self.names)

    def find(self, wanted: str) -> int:
        """A column's index, from its name or its number from 1."""
        matches = [column for column, name in enumerate(self.names) if name == wanted]
        if not matches:
            normalised = normalise_name(wanted)
            matches = [column for column, name in enumerate(self.names) if normalise_name(name) == normalised]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise GfnetError(f"{self.source} has several columns {wanted!r}; {self.listing}")
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise GfnetError(f"{self.source} has no column {wanted!r}; {self.listing}")

    def find_all(self, wanted: Sequence[str]) -> list[int]:
        """The indices of several columns. Commas separate columns too, unless a column has that whole name."""
        names = []
        for option in wanted:
            if self.has(option):
                names.append(option)
            else:
                names.extend(option.split(","))
        return [self.find(name) for name in names]

    @property
    def listing(self) -> str:
        """The end of a message that asks the user to choose a column."""
        entries = []
        for column, name in enumerate(self.names[:COLUMNS_LISTED]):
            if name:
                described = repr(name[:CHARACTERS_LISTED])
            else:
                first_cell = str(next(iter(self.columns[column])))
                described = f"(unnamed, starts {first_cell[:CHARACTERS_LISTED]!r})"
            entries.append(f"{column + 1} {described}")
        return "its columns are " + ", ".join(entries)

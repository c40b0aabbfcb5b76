"""What every reader takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from gfnet.errors import GfnetError

# The first name wins outright. Any other is taken only when it is the one match.
USUAL_NAMES = {
    "text": ("text", "sentence", "document", "content", "body", "review", "message", "comment", "tweet", "abstract"),
    "label": ("label", "labels", "class", "category", "target", "topic", "sentiment", "intent", "tags", "categories"),
}


class AmbiguousTable(GfnetError):
    """The rows or the columns of a table cannot be made out."""


def plain(name: str) -> str:
    return name.strip().casefold()


def names_in(columns: Sequence[str]) -> set[str]:
    """Every name that these options could mean, where commas may separate columns. Numbers are left out."""
    return {plain(name) for names in columns for name in (names, *names.split(",")) if not name.isdecimal()}


@dataclass(frozen=True)
class Options:
    """What a user says about a file. A column is a name, or a number from 1."""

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
    split: str = "train"  # of a dataset

    @property
    def known_names(self) -> set[str]:
        """Those that mark a row as the header."""
        return {*USUAL_NAMES["text"], *USUAL_NAMES["label"], *names_in([*self.text, *self.label])}


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]
    columns: list[list[Any]]

    @classmethod
    def of(cls, source: str, columns: Mapping[str, list[Any]]) -> Self:
        return cls(source, list(columns), list(columns.values()))

    def has(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def find(self, wanted: str) -> int:
        """A column's index, from its name or its number from 1."""
        exact = [i for i, name in enumerate(self.names) if name == wanted]
        matches = exact or [i for i, name in enumerate(self.names) if plain(name) == plain(wanted)]
        if len(matches) == 1:
            return matches[0]
        if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise GfnetError(
            f"{self.source} has {'several columns' if matches else 'no column'} {wanted!r}; {self.listing}"
        )

    def find_all(self, wanted: Sequence[str]) -> list[int]:
        """Commas separate columns, unless a column has that whole name."""
        return [self.find(name) for names in wanted for name in ([names] if self.has(names) else names.split(","))]

    @property
    def listing(self) -> str:
        shown = (
            repr(name[:30]) if name else f"(unnamed, starts {str(column[0])[:30]!r})"
            for name, column in zip(self.names[:20], self.columns, strict=False)
        )
        return "its columns are " + ", ".join(f"{number} {name}" for number, name in enumerate(shown, 1))

"""What every reader returns, and how a column is picked from it."""

from dataclasses import dataclass
from typing import Any

from gfnet.errors import GfnetError

# The first name wins outright. Any other is taken only when it is the one match.
USUAL_NAMES = {
    "text": ("text", "sentence", "document", "content", "body", "review", "message", "comment", "tweet", "abstract"),
    "label": ("label", "labels", "class", "category", "target", "topic", "sentiment", "intent"),
}


def plain(name: str) -> str:
    return name.strip().casefold()


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]
    columns: list[list[Any]]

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

    def guess(self, role: str) -> int | None:
        """The column whose name says that it holds the `text` or the `label`, if that is clear."""
        for names in (USUAL_NAMES[role][:1], USUAL_NAMES[role]):
            if matches := [i for i, name in enumerate(self.names) if plain(name) in names]:
                return matches[0] if len(matches) == 1 else None
        return None

    @property
    def listing(self) -> str:
        shown = (
            repr(name[:30]) if name else f"(unnamed, starts {str(column[0])[:30]!r})"
            for name, column in zip(self.names[:20], self.columns, strict=False)
        )
        return "its columns are " + ", ".join(f"{number} {name}" for number, name in enumerate(shown, 1))

"""Pieces as one table, whose columns are read only while they are gone through."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any, NamedTuple, Self

import numpy as np

from gfnet.data.store import Store
from gfnet.errors import GfnetError
from gfnet.io.formats.table import Table
from gfnet.progress import log

ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Piece(ABC):
    """Some consecutive rows of one shard, whose cells stay on disk until a column of them is asked for.

    Attributes:
        source: Names the shard in messages.
        names: Those of the columns that the rows have.
        rows: How many there are.
        first_row: The number of the first within the shard, from 1.
        partition: Further columns, which have one value for all the rows.
    """

    source: str
    names: list[str]
    rows: int
    first_row: int = field(default=1, kw_only=True)
    partition: dict[str, str | None] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def cells(self, column: int) -> Iterator[Any]:
        """The values in the column that has this index in `names`."""


class ColumnKey(NamedTuple):
    """Finds a column in any piece, whatever its place there."""

    name: str
    namesakes: int  # columns of that name before it, as in a table without a header


@dataclass(frozen=True)
class ShardedColumn:
    """A column's cells in all pieces. They are None in a piece that lacks it, as a field is that a record lacks."""

    key: ColumnKey
    pieces: list[Piece]

    def __len__(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.cells_in, self.pieces))

    def cells_in(self, piece: Piece) -> Iterator[Any]:
        """The cells in that piece alone."""
        keys = _keys_of(piece.names)
        if self.key in keys:
            return piece.cells(keys.index(self.key))
        return repeat(piece.partition.get(self.key.name), piece.rows)


@dataclass(frozen=True)
class ShardedTable(Table):
    """A table that has every column of any of its pieces."""

    columns: Sequence[ShardedColumn]

    @classmethod
    def of_pieces(cls, source: str, pieces: list[Piece]) -> Self:
        """The pieces' rows in order. A piece without rows adds no column either."""
        pieces = [piece for piece in pieces if piece.rows]
        keys = dict.fromkeys(chain.from_iterable(map(_all_keys, pieces)))
        columns = [ShardedColumn(key, pieces) for key in keys]
        return cls(source, [key.name for key in keys], columns)

    @property
    def pieces(self) -> list[Piece]:
        """Those that have rows."""
        return self.columns[0].pieces

    def check_shards_have(self, text_columns: list[int], label_columns: list[int]) -> None:
        """Refuses a shard that has no texts, and warns of one that has no labels."""
        without_texts = self._shards_without(text_columns)
        if without_texts:
            title = self.title(text_columns[0])
            raise GfnetError(
                f"{without_texts[0]} has no column {title!r}, unlike other shards; "
                "name the shards to read with a glob, or all their text columns with --text"
            )
        without_labels = self._shards_without(label_columns) if label_columns else []
        if without_labels:
            log.warning(
                "%d shards, such as %s, have no column %r, so their rows are unlabelled",
                len(without_labels),
                without_labels[0],
                self.title(label_columns[0]),
            )

    def local_blocks(self, columns: list[int], store: Store) -> Iterator[Table]:
        """This rank's share of the rows, a few at a time, as tables that have only these columns."""
        titles = [self.title(column) for column in columns]
        is_local = store.local_share(np.array([piece.rows for piece in self.pieces]))
        for number in np.flatnonzero(is_local):
            piece = self.pieces[number]
            readers = [self.columns[column].cells_in(piece) for column in columns]
            for rows_before in range(0, piece.rows, ROWS_AT_ONCE):
                cells = [list(islice(reader, ROWS_AT_ONCE)) for reader in readers]
                yield Table(piece.source, titles, cells, first_row=piece.first_row + rows_before)

    def _shards_without(self, columns: list[int]) -> list[str]:
        """The shards that have none of these columns."""
        keys = {self.columns[column].key for column in columns}
        having = {piece.source for piece in self.pieces if keys.intersection(_all_keys(piece))}
        sources = dict.fromkeys(piece.source for piece in self.pieces)
        return [source for source in sources if source not in having]


def _keys_of(names: list[str]) -> list[ColumnKey]:
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append(ColumnKey(name, seen[name]))
        seen[name] += 1
    return keys


def _all_keys(piece: Piece) -> list[ColumnKey]:
    return _keys_of(piece.names) + _keys_of(list(piece.partition))

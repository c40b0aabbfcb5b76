"""The kinds of `Piece`, by where their cells lie."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.parquet

from gfnet.data.ragged import Ragged
from gfnet.io.formats.arrow import reading_parquet, to_table
from gfnet.io.shards.table import ROWS_AT_ONCE, Piece

BUFFER_BYTES = 2**20


@dataclass(frozen=True)
class ParquetPiece(Piece):
    """A whole Parquet file, whose path is `source`."""

    @classmethod
    def of(cls, path: str, partition: dict[str, str | None]) -> "ParquetPiece":
        """Reads only the file's footer."""
        with reading_parquet(path), pyarrow.parquet.ParquetFile(path) as file:
            return cls(path, file.schema_arrow.names, file.metadata.num_rows, partition=partition)

    def cells(self, column: int) -> Iterator[Any]:
        name = self.names[column]
        streaming = {"pre_buffer": False, "buffer_size": BUFFER_BYTES}  # or Arrow would hold a whole row group
        with reading_parquet(self.source), pyarrow.parquet.ParquetFile(self.source, **streaming) as file:
            for batch in file.iter_batches(ROWS_AT_ONCE, columns=[name], use_threads=False):
                yield from to_table(self.source, batch.select([name])).columns[0]


@dataclass(frozen=True)
class DatasetPiece(Piece):
    """A whole `datasets.Dataset`, which that library has mapped into memory."""

    dataset: Any

    def cells(self, column: int) -> Iterator[Any]:
        one_column = self.dataset.select_columns([self.names[column]])
        for batch in one_column.with_format("arrow").iter(ROWS_AT_ONCE):
            yield from to_table(self.source, batch).columns[0]


@dataclass(frozen=True)
class ParsedPiece(Piece):
    """Rows that were parsed from text, and set aside in a scratch file.

    Attributes:
        pickles: A row of bytes for each column of each such piece. A pickle keeps cells of mixed types as they are.
        first_pickle: The row there of this piece's first column.
    """

    pickles: Ragged
    first_pickle: int

    def cells(self, column: int) -> Iterator[Any]:
        return iter(pickle.loads(self.pickles[self.first_pickle + column].data))

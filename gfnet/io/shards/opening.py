"""Opens shards, or a dataset, as one table."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, compress

import numpy as np

from gfnet.data.ragged import Ragged
from gfnet.data.store import Store
from gfnet.io.formats.arrow import load_dataset
from gfnet.io.formats.table import Options, Table
from gfnet.io.shards.blocks import are_exports, parse_exports, parse_shard
from gfnet.io.shards.names import Shard
from gfnet.io.shards.pieces import DatasetPiece, ParquetPiece, ParsedPiece
from gfnet.io.shards.table import Piece, ShardedTable

NO_PICKLES = Ragged.of_bytes([])


def open_dataset(source: str, split: str) -> ShardedTable:
    """The table that `datasets` loads. The arguments are those of `load_dataset`."""
    dataset = load_dataset(source, split)
    piece = DatasetPiece(source, dataset.column_names, len(dataset), dataset)
    return ShardedTable.of_pieces(source, [piece])


def open_shards(source: str, shards: list[Shard], options: Options, store: Store) -> ShardedTable:
    """All ranks call this together. Each parses a share of the shards, and all get the whole table.

    Args:
        source: Names the table in messages.
        shards: Its files in order.
        options: What the user said about them.
        store: Keeps the parsed cells.
    """
    is_export = store.on_main_rank(lambda: are_exports(shards, options))
    sizes = store.on_main_rank(lambda: [shard.path.stat().st_size for shard in shards])
    local_pieces: list[Piece] = []

    def set_aside(table: Table, partition: dict[str, str | None]) -> Ragged:
        rows = len(table.columns[0]) if table.columns else 0
        piece = ParsedPiece(table.source, table.names, rows, NO_PICKLES, 0)
        local_pieces.append(replace(piece, first_row=table.first_row, partition=partition))
        return Ragged.of_bytes([pickle.dumps(column) for column in table.columns])

    def local_pickles() -> Iterator[Ragged]:
        yield NO_PICKLES  # a rank may have nothing to parse
        if is_export:
            if store.ranks.rank == 0:
                yield set_aside(parse_exports(source, shards, options), {})
            return
        for shard in compress(shards, store.local_share(np.array(sizes))):
            if shard.format == ".parquet" and not shard.compression:
                local_pieces.append(ParquetPiece.of(str(shard.path), shard.partition))
                continue
            for table in parse_shard(shard, options):
                yield set_aside(table, shard.partition)

    pickles = store.join_rows(local_pickles())
    pieces = chain.from_iterable(store.ranks.all_gather(local_pieces))
    return ShardedTable.of_pieces(source, _with_pickles(list(pieces), pickles))


def _with_pickles(pieces: list[Piece], pickles: Ragged) -> list[Piece]:
    """Tells each parsed piece where its columns lie, which is known only once all ranks have written theirs."""
    placed = []
    first_pickle = 0
    for piece in pieces:
        if isinstance(piece, ParsedPiece):
            piece = replace(piece, pickles=pickles, first_pickle=first_pickle)
            first_pickle += len(piece.names)
        placed.append(piece)
    return placed

"""Lays token sequences out for a model, on the host.

The fields of these tuples are NumPy arrays until `to_device` makes tensors of them. A layout depends on the
architecture alone, so any back end on any device can read it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gfnet.data.ragged import Ragged, positions_in_rows
from gfnet.encoders.backends import can_pack
from gfnet.encoders.fused import first_position
from gfnet.encoders.pooling import Groups
from gfnet.encoders.windows import Windows

MASK_ALIGNMENT = 8  # torch would copy a mask of another width, to pad it


class Grid(NamedTuple):
    """Sequences laid side by side in rows as long as the longest, so that they fill about half of the cells or more."""

    cells: Any  # [tokens], the cell of each token, counted over all rows
    rows: int
    columns: int

    @classmethod
    def of(cls, lengths: np.ndarray) -> "Grid":
        columns = -(-int(lengths.max()) // MASK_ALIGNMENT) * MASK_ALIGNMENT
        starts = []
        end = 0
        for length in lengths.tolist():
            room = columns - end % columns
            starts.append(end if length <= room else end + room)
            end = starts[-1] + length
        return cls(np.repeat(starts, lengths) + positions_in_rows(lengths), -(-end // columns), columns)


class PackedRow(NamedTuple):
    """Sequences end to end, without padding."""

    ids: Any  # [1, tokens]
    positions: Any  # [1, tokens], as the model numbers them
    offsets: Any  # int32 [sequences + 1]
    spans: Any  # int32 [tokens, 2], the first token and the length of each token's sequence
    lengths: tuple[int, ...]
    grid: Grid

    @classmethod
    def of(cls, sequences: Ragged, first_position: int = 0) -> "PackedRow":
        lengths = sequences.lengths
        spans = np.stack([sequences.offsets[:-1], lengths], axis=1).astype(np.int32)
        return cls(
            ids=sequences.values.astype(np.int64)[None],
            positions=(positions_in_rows(lengths) + first_position)[None],
            offsets=sequences.offsets.astype(np.int32),
            spans=np.repeat(spans, lengths, axis=0),
            lengths=tuple(lengths.tolist()),
            grid=Grid.of(lengths),
        )


class PaddedRows(NamedTuple):
    """A row for each sequence, padded on the right."""

    ids: Any  # [sequences, longest]
    mask: Any  # [sequences, longest], 1 for a token and 0 for padding
    cells: Any  # [tokens], the cell of each token, counted over all rows

    @classmethod
    def of(cls, sequences: Ragged, padding_id: int) -> "PaddedRows":
        lengths = sequences.lengths
        is_token = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_token.shape, padding_id, np.int64)
        ids[is_token] = sequences.values
        return cls(ids, is_token.astype(np.int64), np.flatnonzero(is_token))


class TokenBatch(NamedTuple):
    """What one encoder reads in a tuning step."""

    sequences: Any  # a `PackedRow` or `PaddedRows`
    documents: Groups  # of the tokens


def lay_out(sequences: Ragged, settings: Mapping[str, Any]) -> PackedRow | PaddedRows:
    """Packs the sequences if the architecture, given as in `config.json`, allows it."""
    if can_pack(settings):
        return PackedRow.of(sequences, first_position(settings))
    return PaddedRows.of(sequences, settings.get("pad_token_id") or 0)


def collate(windows: Windows, settings: Mapping[str, Any]) -> TokenBatch:
    """Sorts the windows, longest first, so that those of one length can attend in one call."""
    order = np.argsort(-windows.tokens.lengths, kind="stable")
    sequences = windows.tokens.take(order)
    document_of_window = np.repeat(np.arange(len(windows)), windows.documents.lengths)
    document_of_token = np.repeat(document_of_window[order], sequences.lengths)
    return TokenBatch(lay_out(sequences, settings), Groups.of(document_of_token, len(windows)))

"""The work plan of a graph: its edges grouped by one end, and cut into chunks for a GPU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gfnet_kernels.compiling import compiled
from gfnet_kernels.tracing import opaque, unknown_size

CHUNK_EDGES = 256
WHOLE = -1  # the slot of a row that is a single chunk


class Rows(NamedTuple):
    """All in int32.

    A chunk is a piece of a row of bounded length, so that a hub does not hold up a GPU. Each chunk
    of a hub writes to a spare slot, and the slots are then merged in order. That takes no atomics.
    """

    offsets: Tensor  # [rows + 1]
    neighbours: Tensor  # [E] the other end
    edges: Tensor  # [E] the edge's number in the graph
    chunks: Tensor  # [chunks, 4]: row, slot, first edge, end edge; longest first
    hubs: Tensor  # [hubs, 3]: row, first slot, end slot

    @property
    def slots(self) -> int:
        return len(self.chunks) + len(self.hubs) - (len(self.offsets) - 1)


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


@compiled(nogil=True)
def _counting_sort(own: np.ndarray, other: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    offsets = np.zeros(count + 2, np.int32)
    for row in own:
        offsets[row + 2] += 1
    for row in range(count):
        offsets[row + 2] += offsets[row + 1]
    neighbours, edges = np.empty_like(other), np.empty_like(other)
    for edge, row in enumerate(own):
        place = offsets[row + 1]
        neighbours[place], edges[place], offsets[row + 1] = other[edge], edge, place + 1
    return offsets[:-1], neighbours, edges


def _group(own: Tensor, other: Tensor, count: int) -> list[Tensor]:
    if own.is_cpu:
        return [torch.from_numpy(array) for array in _counting_sort(own.numpy(), other.numpy(), count)]
    ordered, order = own.sort(stable=True)
    rows = torch.arange(count + 1, dtype=own.dtype, device=own.device)
    return [torch.searchsorted(ordered, rows, out_int32=True), other[order], order.int()]


def _cut(offsets: Tensor) -> list[Tensor]:
    pieces = ((offsets.diff() + CHUNK_EDGES - 1) // CHUNK_EDGES).clamp(min=1)
    row = torch.repeat_interleave(pieces)
    piece = torch.arange(len(row), device=row.device) - offsets_of(pieces)[row]
    first = offsets[row] + piece * CHUNK_EDGES
    end = torch.minimum(first + CHUNK_EDGES, offsets[row + 1])

    split = pieces > 1
    spare = offsets_of(pieces * split)
    slot = torch.where(split[row], spare[row] + piece, WHOLE)
    hubs = split.nonzero().squeeze(1)
    longest_first = (end - first).argsort(descending=True, stable=True)
    return [
        torch.stack([row, slot, first, end], dim=1)[longest_first].int(),
        torch.stack([hubs, spare[hubs], spare[hubs + 1]], dim=1).int(),
    ]


def _shapes(own: Tensor, other: Tensor, count: int, chunked: bool) -> list[Tensor]:
    tables = [own.new_empty(unknown_size() if chunked else 0, columns) for columns in (4, 3)]
    return [own.new_empty(count + 1), torch.empty_like(other), torch.empty_like(other), *tables]


@opaque(_shapes, syncs=True)
def plan_rows(own: Tensor, other: Tensor, count: int, chunked: bool) -> list[Tensor]:
    """The fields of `Rows`. Unless `chunked`, the last two are empty."""
    grouped = _group(own, other, count)
    return grouped + (_cut(grouped[0].long()) if chunked else [own.new_empty(0, 4), own.new_empty(0, 3)])

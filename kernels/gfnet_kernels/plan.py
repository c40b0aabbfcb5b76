"""The work plan of a graph: its edges grouped by one end, and cut into chunks for a GPU."""

import torch
from torch import Tensor

from gfnet_kernels.planning import CHUNK_EDGES, WHOLE, group_edges
from gfnet_kernels.tracing import opaque, unknown_size


def offsets_of(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


def _group(own: Tensor, other: Tensor, count: int) -> list[Tensor]:
    if own.is_cpu:
        return [torch.from_numpy(array) for array in group_edges(own.numpy(), other.numpy(), count)]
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

"""A graph with the work plan that the kernels share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

CHUNK_EDGES = 256
INDEX_LIMIT = 2**31 - 2**16  # int32, with room for a block to run past the last edge


def _offsets(counts: Tensor) -> Tensor:
    return torch.cat([counts.new_zeros(1), counts.cumsum(0)])


@dataclass(frozen=True)
class Chunks:
    """Rows cut into pieces of bounded length, so that a hub does not hold up a GPU.

    A whole row writes its result to the slot of its own number. The pieces of a hub write to spare
    slots after the last row, which are then merged in order. That takes no atomics.
    """

    table: Tensor  # int32 [chunks, 4]: row, slot, first edge, end edge
    hubs: Tensor  # int32 [hubs, 3]: row, first slot, end slot
    slots: int


@dataclass(frozen=True)
class Rows:
    """The edges grouped by one of their ends, in int32."""

    offsets: Tensor  # [rows + 1]
    neighbours: Tensor  # [E] the other end
    edges: Tensor  # [E] the edge's number in the graph

    @classmethod
    def group(cls, own: Tensor, other: Tensor, count: int) -> Self:
        order = own.argsort(stable=True)
        return cls(_offsets(own.bincount(minlength=count)).int(), other[order].int(), order.int())

    @cached_property
    def chunks(self) -> Chunks:
        offsets = self.offsets.long()
        count = len(offsets) - 1
        pieces = ((offsets.diff() + CHUNK_EDGES - 1) // CHUNK_EDGES).clamp(min=1)
        row = torch.repeat_interleave(pieces)
        piece = torch.arange(len(row), device=row.device) - _offsets(pieces)[row]
        first = offsets[row] + piece * CHUNK_EDGES
        end = torch.minimum(first + CHUNK_EDGES, offsets[row + 1])

        split = pieces > 1
        spare = count + _offsets(pieces * split)
        slot = torch.where(split[row], spare[row] + piece, row)
        hubs = split.nonzero().squeeze(1)
        longest_first = (end - first).argsort(descending=True, stable=True)
        return Chunks(
            table=torch.stack([row, slot, first, end], dim=1)[longest_first].int(),
            hubs=torch.stack([hubs, spare[hubs], spare[hubs + 1]], dim=1).int(),
            slots=int(spare[-1]),
        )


@dataclass(frozen=True, eq=False)
class Graph:
    """Directed edges from `num_sources` nodes to `num_targets` nodes.

    Build it once with `from_edge_index` and pass it to every layer: each plan is made on first use.
    """

    sources: Tensor  # int32 [E]
    targets: Tensor  # int32 [E]
    num_sources: int
    num_targets: int

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int | tuple[int, int]) -> Self:
        """`edge_index` is [2, E], sources first. `num_nodes` is (sources, targets) if bipartite."""
        sizes = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
        if edge_index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"edge_index must be int32 or int64, not {edge_index.dtype}")
        if edge_index.dim() != 2 or len(edge_index) != 2:
            raise ValueError(f"edge_index must have shape [2, E], not {list(edge_index.shape)}")
        if min(sizes) < 0 or max(*sizes, edge_index.size(1)) > INDEX_LIMIT:
            raise ValueError(f"the numbers of nodes and edges must be from 0 to {INDEX_LIMIT:,}")
        for name, nodes, size in zip(("source", "target"), edge_index, sizes, strict=True):
            if len(nodes) and ((nodes < 0) | (nodes >= size)).any():
                raise IndexError(f"edge_index has a {name} outside [0, {size})")
        sources, targets = edge_index.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
        return cls(sources, targets, *sizes)

    @property
    def num_edges(self) -> int:
        return len(self.sources)

    @property
    def device(self) -> torch.device:
        return self.sources.device

    @cached_property
    def by_target(self) -> Rows:
        return Rows.group(self.targets, self.sources, self.num_targets)

    @cached_property
    def by_source(self) -> Rows:
        return Rows.group(self.sources, self.targets, self.num_sources)

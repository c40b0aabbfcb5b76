"""A checked graph that remembers its work plans."""

from typing import Any, Self

import torch
from torch import Tensor

from gfnet_kernels.plan import plan_rows
from gfnet_kernels.planning import GraphPlan, Rows
from gfnet_kernels.tracing import opaque, unknown_size

INDEX_LIMIT = 2**31 - 2**16  # int32, with room for a block to run past the last edge


def _checked_shapes(edge_index: Tensor, num_sources: int, num_targets: int) -> list[Tensor]:
    sources = edge_index.new_empty(edge_index.size(1), dtype=torch.int32)
    return [sources, torch.empty_like(sources)]


@opaque(_checked_shapes, syncs=True)
def _checked_ends(edge_index: Tensor, num_sources: int, num_targets: int) -> list[Tensor]:
    """The sources and the targets in int32, if all are in range."""
    sizes = num_sources, num_targets
    if min(sizes) < 0 or max(*sizes, edge_index.size(1)) > INDEX_LIMIT:
        raise ValueError(f"the numbers of nodes and edges must be from 0 to {INDEX_LIMIT:,}")
    if edge_index.numel():
        extremes = torch.stack([*edge_index[0].aminmax(), *edge_index[1].aminmax()])
        ranges = extremes.view(2, 2).tolist()
        for name, (least, most), size in zip(("source", "target"), ranges, sizes, strict=True):
            if least < 0 or most >= size:
                raise IndexError(f"edge_index has a {name} outside [0, {size})")
    return [nodes.to(torch.int32, copy=True, memory_format=torch.contiguous_format) for nodes in edge_index]


def _looped_shapes(sources: Tensor, targets: Tensor, loops: int) -> list[Tensor]:
    kept = unknown_size()
    return [sources.new_empty(kept + loops), targets.new_empty(kept + loops), sources.new_empty(kept)]


@opaque(_looped_shapes, syncs=True)
def _looped_ends(sources: Tensor, targets: Tensor, loops: int) -> list[Tensor]:
    """The sources and targets with exactly one loop for each of the first nodes, and the numbers of the edges kept."""
    with torch.inference_mode(False):  # the result is cached, and a later backward pass may have to save it
        kept = (sources != targets).nonzero().squeeze(1)
        nodes = torch.arange(loops, dtype=torch.int32, device=sources.device)
        looped_sources = torch.cat([sources.index_select(0, kept), nodes])
        looped_targets = torch.cat([targets.index_select(0, kept), nodes])
        return [looped_sources, looped_targets, kept.int()]


class Graph:
    """Directed edges from `num_sources` nodes to `num_targets` nodes.

    Build it once with `from_edge_index`, `from_adjacency` or `from_plan`, and pass it to every layer.
    It sorts its edges when a kernel first needs them, and keeps the result.

    Args:
        sources: int32 [E], the node that each edge leaves. The constructor itself checks nothing.
        targets: int32 [E], the node that each edge enters.
        num_sources: how many nodes can send.
        num_targets: how many nodes can receive.

    Example:
        >>> graph = Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 1, 0]]), num_nodes=3)
        >>> graph.num_edges
        3
    """

    def __init__(self, sources: Tensor, targets: Tensor, num_sources: int, num_targets: int) -> None:
        self.sources = sources
        self.targets = targets
        self.num_sources = num_sources
        self.num_targets = num_targets
        self._plans: dict[str, Any] = {}

    @classmethod
    def from_edge_index(cls, edge_index: Tensor, num_nodes: int | tuple[int, int]) -> Self:
        """Checks a list of edges, for which the host waits once on a GPU.

        Args:
            edge_index: int32 or int64 [2, E], the sources and then the targets.
            num_nodes: the number of nodes or, if the graph is bipartite, of sources and of targets.
        """
        num_sources, num_targets = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
        if edge_index.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"edge_index must be int32 or int64, not {edge_index.dtype}")
        if edge_index.dim() != 2 or edge_index.size(0) != 2:
            raise ValueError(f"edge_index must have shape [2, E], not {list(edge_index.shape)}")
        sources, targets = _checked_ends(edge_index, num_sources, num_targets)
        return cls(sources, targets, num_sources, num_targets)

    @classmethod
    def from_adjacency(cls, adjacency: Any) -> Self:
        """A sparse torch tensor or a `torch_sparse.SparseTensor` of [targets, sources], as in PyG.

        Every stored entry is an edge, whatever its value.
        """
        return cls.from_edge_index(*adjacency_edges(adjacency))

    @classmethod
    def from_plan(cls, plan: GraphPlan) -> Self:
        """A graph that `plan_graph` checked and sorted on the host, with its arrays now tensors on a device."""
        graph = cls(plan.sources, plan.targets, plan.num_sources, plan.num_targets)
        for end, rows in (("target", plan.by_target), ("source", plan.by_source)):
            if rows is not None:
                graph._plans[f"{end} {plan.chunked}"] = rows
                graph._plans[f"{end} False"] = rows  # chunks do not get in the way
        return graph

    @property
    def num_edges(self) -> int:
        return self.sources.size(0)

    @property
    def device(self) -> torch.device:
        return self.sources.device

    @property
    def edge_index(self) -> Tensor:
        return torch.stack([self.sources, self.targets]).long()

    def to(self, device: torch.device | str) -> "Graph":
        """The same edges on another device, where they will be sorted afresh."""
        return Graph(self.sources.to(device), self.targets.to(device), self.num_sources, self.num_targets)

    def by_target(self, chunked: bool) -> Rows:
        """Each target's incoming edges, with the chunks that the Triton kernels need if `chunked`."""
        return self._rows(f"target {chunked}", self.targets, self.sources, self.num_targets, chunked)

    def by_source(self, chunked: bool) -> Rows:
        """Each source's outgoing edges, with the chunks that the Triton kernels need if `chunked`."""
        return self._rows(f"source {chunked}", self.sources, self.targets, self.num_sources, chunked)

    def with_self_loops(self) -> tuple["Graph", Tensor]:
        """The edges that are no loops and then one loop a node, and the numbers of the former."""
        if "looped" not in self._plans:
            loops = min(self.num_sources, self.num_targets)
            sources, targets, kept = _looped_ends(self.sources, self.targets, loops)
            self._plans["looped"] = Graph(sources, targets, self.num_sources, self.num_targets), kept
        return self._plans["looped"]

    def reversed(self) -> "Graph":
        """The same edges in the same order, each the other way round."""
        if "reversed" not in self._plans:
            self._plans["reversed"] = Graph(self.targets, self.sources, self.num_targets, self.num_sources)
        return self._plans["reversed"]

    def _rows(self, key: str, rows: Tensor, neighbours: Tensor, count: int, chunked: bool) -> Rows:
        if key not in self._plans:
            self._plans[key] = plan_rows(rows, neighbours, count, chunked)
        return Rows(*self._plans[key])


def adjacency_edges(adjacency: Any) -> tuple[Tensor, tuple[int, int]]:
    """The `edge_index` of a sparse [targets, sources] matrix, and the numbers of sources and targets."""
    if isinstance(adjacency, Tensor) and adjacency.layout in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        if adjacency.sparse_dim() != 2 or adjacency.dim() - adjacency.dense_dim() != 2:
            raise ValueError(f"an adjacency matrix must have two sparse dimensions, not shape {list(adjacency.shape)}")
        entries = adjacency.to_sparse_coo().coalesce().indices()
        return entries.flip(0), (adjacency.size(1), adjacency.size(0))
    if hasattr(adjacency, "sparse_sizes"):  # torch_sparse is an extra, and is never imported here
        targets, sources, _ = adjacency.coo()
        return torch.stack([sources, targets]), adjacency.sparse_sizes()[::-1]
    raise TypeError(f"expected an edge_index, a sparse matrix or a Graph, not {type(adjacency).__name__}")

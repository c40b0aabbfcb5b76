"""What `GATConv` needs of edges beyond their ends: their features on self-loops, and their weights as a matrix."""

from typing import Any

import torch
from torch import Tensor

from gfnet_kernels.graph import Graph

FillValue = float | Tensor | str | None
REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "min": "amin", "max": "amax", "mul": "prod"}
REDUCTIONS |= {"amin": "amin", "amax": "amax"}


def with_loop_rows(per_edge: Tensor, graph: Graph, fill_value: FillValue) -> Tensor:
    """Takes a row for each edge of the graph to one for each edge of `graph.with_self_loops()`.

    Args:
        per_edge: [E, columns].
        graph: without the added loops.
        fill_value: a loop's row, or the name of a reduction over the other edges that enter its node. None means 1.
    """
    _, kept = graph.with_self_loops()
    rows = per_edge.index_select(0, kept)
    loops = min(graph.num_sources, graph.num_targets)
    if isinstance(fill_value, str):
        of_loops = _reduce(rows, graph.targets.index_select(0, kept), graph.num_targets, fill_value)[:loops]
    elif isinstance(fill_value, Tensor):
        of_loops = fill_value.to(rows).expand(loops, rows.size(1))
    else:
        of_loops = rows.new_full((loops, rows.size(1)), 1 if fill_value is None else fill_value)
    return torch.cat([rows, of_loops])


def _reduce(rows: Tensor, targets: Tensor, count: int, name: str) -> Tensor:
    """A target without rows gets zero, or from a product one."""
    if name not in REDUCTIONS:
        raise ValueError(f"fill_value must be a number, a tensor or one of {', '.join(REDUCTIONS)}, not {name!r}")
    start = rows.new_full((count, rows.size(1)), 1 if name == "mul" else 0)
    index = targets.long()[:, None].expand_as(rows)
    return start.scatter_reduce(0, index, rows, REDUCTIONS[name], include_self=False)


def is_sparse(edges: Any) -> bool:
    """Whether a layer was given an adjacency matrix, and not a list of edges or a `Graph`."""
    return edges.layout != torch.strided if isinstance(edges, Tensor) else hasattr(edges, "sparse_sizes")


def weights_like(edges: Any, graph: Graph, weights: Tensor) -> Any:
    """The attention weights [E, heads] of the graph's edges, in the form in which PyG gives them for `edges`."""
    if not is_sparse(edges):
        return graph.edge_index, weights
    targets_first = graph.edge_index.flip(0)
    shape = (graph.num_targets, graph.num_sources)
    if not isinstance(edges, Tensor):
        return type(edges)(row=targets_first[0], col=targets_first[1], value=weights, sparse_sizes=shape)
    matrix = torch.sparse_coo_tensor(targets_first, weights, (*shape, weights.size(1)), check_invariants=False)
    matrix = matrix.coalesce().to_sparse(layout=edges.layout)
    return matrix, matrix.values()

"""Plans a graph's work on the host, without torch, so that a data loader can do it ahead of the step."""

from typing import Any, NamedTuple

import numpy as np

from gfnet_kernels.compiling import compiled

CHUNK_EDGES = 256

Array = Any  # a NumPy array on the host, and a tensor once it has moved to a device


class Rows(NamedTuple):
    """A graph's edges, grouped by one end as in a CSR matrix. All in int32.

    For a GPU the grouped edges are also cut into chunks, at every multiple of `CHUNK_EDGES`. A hub,
    which is a row of more edges than that, is worked on in one piece for each chunk that it touches.
    Every size follows from the numbers of rows and edges, so a GPU can plan without a wait.
    """

    offsets: Array  # [rows + 1] where each row's edges start
    neighbours: Array  # [E] the other end
    edges: Array  # [E] the edge's number in the graph
    # [⌈E / CHUNK_EDGES⌉ + 1] the row of each chunk's first edge, or empty unless chunked. A last zero is
    # padding, without which `torch.compile` would compile anew for a graph of a single chunk.
    chunk_rows: Array


class GraphPlan(NamedTuple):
    """A graph with all that its kernels need. `Graph.from_plan` takes it once the arrays have become tensors."""

    sources: Array  # int32 [E]
    targets: Array  # int32 [E]
    num_sources: int
    num_targets: int
    chunked: bool
    by_target: Rows
    by_source: Rows | None  # only the backward pass reads it


@compiled(nogil=True)
def group_edges(rows: np.ndarray, neighbours: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """A stable counting sort of the edges by row. Gives the first three fields of `Rows`."""
    offsets = np.zeros(count + 2, np.int32)
    for row in rows:
        offsets[row + 2] += 1
    for row in range(count):
        offsets[row + 2] += offsets[row + 1]

    sorted_neighbours = np.empty_like(neighbours)
    edges = np.empty_like(neighbours)
    for edge, row in enumerate(rows):
        position = offsets[row + 1]
        sorted_neighbours[position] = neighbours[edge]
        edges[position] = edge
        offsets[row + 1] = position + 1
    return offsets[:-1], sorted_neighbours, edges


def plan_rows_on_host(rows: np.ndarray, neighbours: np.ndarray, count: int, chunked: bool) -> Rows:
    """Groups the edges by `rows`, whose values must lie in [0, count)."""
    offsets, neighbours, edges = group_edges(rows, neighbours, count)
    chunk_rows = np.append(rows[edges[::CHUNK_EDGES]], np.int32(0)) if chunked else np.empty(0, np.int32)
    return Rows(offsets, neighbours, edges, chunk_rows)


def plan_graph(
    sources: np.ndarray, targets: np.ndarray, num_sources: int, num_targets: int, *, chunked: bool, backward: bool
) -> GraphPlan:
    """Sorts a graph's edges for the attention kernels.

    Args:
        sources: [E] the node that each edge leaves.
        targets: [E] the node that each edge enters.
        num_sources: how many nodes can send.
        num_targets: how many nodes can receive.
        chunked: also cut the rows into chunks, as the Triton kernels need.
        backward: also sort by source, as the backward pass needs.
    """
    if len(sources) != len(targets):
        raise ValueError(f"there are {len(sources)} sources for {len(targets)} targets")
    for name, nodes, count in (("source", sources, num_sources), ("target", targets, num_targets)):
        if len(nodes) and not 0 <= nodes.min() <= nodes.max() < count:
            raise IndexError(f"an edge has a {name} outside [0, {count})")
    sources = np.ascontiguousarray(sources, np.int32)
    targets = np.ascontiguousarray(targets, np.int32)
    by_target = plan_rows_on_host(targets, sources, num_targets, chunked)
    by_source = plan_rows_on_host(sources, targets, num_sources, chunked) if backward else None
    return GraphPlan(sources, targets, num_sources, num_targets, chunked, by_target, by_source)

"""Plans a graph's work on the host, without torch, so that a data loader can do it ahead of the step."""

from typing import Any, NamedTuple

import numpy as np

from gfnet_kernels.compiling import compiled

CHUNK_EDGES = 256
WHOLE = -1  # the slot of a row that is a single chunk

Array = Any  # a NumPy array on the host, and a tensor once it has moved to a device


class Rows(NamedTuple):
    """A graph's edges, grouped by one end. All in int32.

    A chunk is a piece of a row of bounded length, so that a hub does not hold up a GPU. Each chunk
    of a hub writes to a spare slot, and the slots are then merged in order. That takes no atomics.
    """

    offsets: Array  # [rows + 1]
    neighbours: Array  # [E] the other end
    edges: Array  # [E] the edge's number in the graph
    chunks: Array  # [chunks, 4]: row, slot, first edge, end edge; longest first
    hubs: Array  # [hubs, 3]: row, first slot, end slot

    @property
    def slots(self) -> int:
        return len(self.chunks) + len(self.hubs) - (len(self.offsets) - 1)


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


@compiled(nogil=True)
def cut_rows(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `chunks` and `hubs` of `Rows`."""
    degrees = offsets[1:] - offsets[:-1]
    pieces = np.maximum(1, (degrees + CHUNK_EDGES - 1) // CHUNK_EDGES)
    chunks = np.empty((pieces.sum(), 4), np.int32)
    hubs = np.empty(((pieces > 1).sum(), 3), np.int32)

    chunk = hub = slot = 0
    for row in range(len(degrees)):
        is_hub = pieces[row] > 1
        for piece in range(pieces[row]):
            first = offsets[row] + piece * CHUNK_EDGES
            end = min(first + CHUNK_EDGES, offsets[row + 1])
            chunks[chunk] = row, slot + piece if is_hub else WHOLE, first, end
            chunk += 1
        if is_hub:
            hubs[hub] = row, slot, slot + pieces[row]
            hub += 1
            slot += pieces[row]

    shortfalls = (CHUNK_EDGES - (chunks[:, 3] - chunks[:, 2])).astype(np.int32)
    longest_first = group_edges(shortfalls, shortfalls, CHUNK_EDGES + 1)[2]
    return chunks[longest_first], hubs


def _plan_rows(rows: np.ndarray, neighbours: np.ndarray, count: int, chunked: bool) -> Rows:
    offsets, neighbours, edges = group_edges(rows, neighbours, count)
    if chunked:
        return Rows(offsets, neighbours, edges, *cut_rows(offsets))
    return Rows(offsets, neighbours, edges, np.empty((0, 4), np.int32), np.empty((0, 3), np.int32))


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
    by_target = _plan_rows(targets, sources, num_targets, chunked)
    by_source = _plan_rows(sources, targets, num_sources, chunked) if backward else None
    return GraphPlan(sources, targets, num_sources, num_targets, chunked, by_target, by_source)

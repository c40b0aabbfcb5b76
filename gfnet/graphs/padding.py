"""Pads a batch's graphs to one of a few sizes, so that a CUDA graph can serve many steps."""

from collections.abc import Sequence

import numpy as np

from gfnet.data.ragged import offsets_of, positions_in_rows
from gfnet.features.document_graphs import GraphBatch
from gfnet.features.keyword_links import Subgraph
from gfnet_kernels.planning import plan_graph

SMALLEST_CAPACITY = 512  # a GPU takes no longer for this many nodes or edges than for one
HIDING_BIAS = -1e4  # beside a self-loop, the softmax gives an edge with this bias a weight of exactly zero


def capacity_for(count: int) -> int:
    """The power of two to which that many nodes or edges are padded. None stay none."""
    return max(SMALLEST_CAPACITY, 2 ** (count - 1).bit_length()) if count else 0


def pad_rows(array: np.ndarray, rows: int, value: float = 0) -> np.ndarray:
    """Fills the array up to that many rows with the value."""
    padded = np.full((rows, *array.shape[1:]), value, array.dtype)
    padded[: len(array)] = array
    return padded


def pad_indices(indices: np.ndarray) -> np.ndarray:
    """Fills them up to their capacity with zeros."""
    return pad_rows(indices, capacity_for(len(indices)))


def pad_subgraph(graph: Subgraph, sizes: Sequence[int], capacities: Sequence[int], edges: int) -> Subgraph:
    """Adds nodes and edges that change no real target's state, and no gradient.

    Args:
        graph: planned for a backward pass.
        sizes: of the groups in which its nodes come. The first group is its targets.
        capacities: the size of each group afterwards. A group's new nodes come at its end.
        edges: how many there are afterwards. The new ones come last.
    """
    starts = offsets_of(np.array(capacities))
    new_number = np.repeat(starts[:-1], sizes) + positions_in_rows(np.array(sizes))
    degrees = np.ones(starts[-1], np.float32)
    degrees[new_number] = graph.degrees

    # The new edges are spread over the nodes, since a hub would be slow.
    added = np.arange(edges - len(graph.bias))
    sources = np.concatenate([new_number[graph.plan.sources], added % len(degrees)])
    targets = np.concatenate([graph.plan.targets, added % capacities[0]])
    plan = plan_graph(sources, targets, len(degrees), capacities[0], chunked=True, backward=True)
    return Subgraph(plan, pad_rows(graph.bias, edges, HIDING_BIAS), degrees)


def add_filler_document(graph: GraphBatch) -> GraphBatch:
    """Adds a last document, whose nodes and self-loops fill the batch up to its capacities."""
    real_nodes = graph.plan.num_targets
    nodes = capacity_for(real_nodes + 1)
    edges = capacity_for(len(graph.log_weights))
    loops = real_nodes + np.arange(edges - len(graph.log_weights)) % (nodes - real_nodes)
    sources = np.concatenate([graph.plan.sources, loops])
    targets = np.concatenate([graph.plan.targets, loops])
    documents = len(graph.sizes)
    return GraphBatch(
        plan=plan_graph(sources, targets, nodes, nodes, chunked=True, backward=True),
        log_weights=pad_rows(graph.log_weights, edges),
        root_degrees=pad_rows(graph.root_degrees, nodes, 1),
        document_of=pad_rows(graph.document_of, nodes, documents),
        sizes=pad_rows(graph.sizes, documents + 1, 1),
    )

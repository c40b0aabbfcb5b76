"""Pads a batch's piece of the corpus graph to one of a few sizes, so that a CUDA graph can serve many steps."""

from collections.abc import Sequence

import numpy as np

from gfnet.data.ragged import offsets_of, positions_in_rows
from gfnet.features.keyword_links import Subgraph
from gfnet_kernels.planning import plan_graph

SMALLEST_CAPACITY = 512  # a GPU takes no longer for this many nodes or edges than for one
HIDING_BIAS = -1e4  # beside a self-loop, the softmax gives an edge with this bias a weight of exactly zero


def capacity_for(count: int) -> int:
    """The power of two to which that many nodes or edges are padded. None stay none."""
    return max(SMALLEST_CAPACITY, 2 ** (count - 1).bit_length()) if count else 0


def pad_indices(indices: np.ndarray) -> np.ndarray:
    """Fills them up to their capacity with zeros."""
    padded = np.zeros(capacity_for(len(indices)), indices.dtype)
    padded[: len(indices)] = indices
    return padded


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
    bias = np.concatenate([graph.bias, np.full(len(added), HIDING_BIAS, np.float32)])
    return Subgraph(
        plan_graph(sources, targets, len(degrees), capacities[0], chunked=True, backward=True), bias, degrees
    )

"""Other implementations of graph attention. Each gives a function of values, both scores and bias."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.kernels.graphs import Edges

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _scores(edges: Edges, source_scores: Tensor, target_scores: Tensor, bias: Tensor) -> Tensor:
    raw = source_scores.index_select(0, edges.index[0]) + target_scores.index_select(0, edges.index[1])
    return functional.leaky_relu(raw, 0.2) + bias[:, None]


def pyg(edges: Edges) -> Attend:
    """The steps of PyG's `GATConv` after its projection."""
    from torch_geometric.utils import scatter, softmax

    def attend(values: Tensor, *scores: Tensor) -> Tensor:
        sources, targets = edges.index
        count = edges.nodes[1]
        weights = softmax(_scores(edges, *scores), targets, num_nodes=count)
        return scatter(weights[..., None] * values.index_select(0, sources), targets, dim_size=count)

    return attend


def pyg_compiled(edges: Edges) -> Attend:
    return torch.compile(pyg(edges), dynamic=False)


def scatter_sparse(edges: Edges) -> Attend:
    """torch-scatter's softmax over rows, then torch-sparse's product for each head."""
    from torch_scatter import gather_csr, segment_csr
    from torch_sparse import SparseTensor

    offsets = edges.offsets
    matrix = SparseTensor(rowptr=offsets, col=edges.index[0], sparse_sizes=edges.nodes[::-1], is_sorted=True)
    matrix.fill_cache_()

    def attend(values: Tensor, *others: Tensor) -> Tensor:
        scores = _scores(edges, *others)
        powers = (scores - gather_csr(segment_csr(scores.detach(), offsets, reduce="max"), offsets)).exp()
        weights = powers / gather_csr(segment_csr(powers, offsets), offsets)
        heads = zip(weights.T.contiguous(), values.transpose(0, 1).contiguous(), strict=True)
        return torch.stack([matrix.set_value(head, layout="csr") @ part for head, part in heads], dim=1)

    return attend


def cudnn(edges: Edges, **options: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of values and [2, H, D] attention vectors. It computes the scores itself, and has no bias."""
    from cudnn.gnn import CscGraph, mha_gat

    graph = CscGraph(edges.offsets.int(), edges.index[0].int(), edges.nodes[0])
    if options.get("deterministic"):
        graph = graph.with_reverse_csc()

    def attend(values: Tensor, attention: Tensor) -> Tensor:
        flat = values.flatten(1)
        features = flat if edges.nodes[0] == edges.nodes[1] else (flat, flat[: edges.nodes[1]])
        return mha_gat(graph, features, attention.flatten(), num_heads=values.size(1), **options)

    return attend

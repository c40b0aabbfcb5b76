"""The layers of the corpus view, on a block of its graph whose targets are the first sources."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.graphs.sampler import Block
from gfnet.views.gated import weighted_mean
from gfnet_kernels import Graph, graph_attention


class Wiring(NamedTuple):
    graph: Graph
    bias: Tensor
    degrees: Tensor  # of the sources, in the whole graph

    @classmethod
    def of(cls, block: Block, *degrees: Tensor) -> "Wiring":
        joined = torch.cat(degrees)
        edge_index = torch.from_numpy(np.stack(block.edges[:2])).to(joined.device)
        graph = Graph.from_edge_index(edge_index, (len(joined), block.targets))
        return cls(graph, torch.from_numpy(block.edges.bias).to(joined), joined)


class Attention(nn.Module):
    """Projected nodes [sources, H·D] to [targets, H, D]."""

    def __init__(self, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.source = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)
        self.target = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)

    def forward(self, nodes: Tensor, wiring: Wiring) -> Tensor:
        values = nodes.unflatten(1, (self.heads, -1))
        source_scores = (values * self.source).sum(-1)
        target_scores = (values[: wiring.graph.num_targets] * self.target).sum(-1)
        return graph_attention(values, source_scores, target_scores, *wiring[:2], dropout=self.dropout * self.training)


class Convolution(nn.Module):
    """A GCN's D^-1/2 A D^-1/2 in the place of `Attention`. As a weighted mean, it holds on sampled edges too."""

    def __init__(self, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, nodes: Tensor, wiring: Wiring) -> Tensor:
        roots = wiring.degrees.sqrt()[:, None, None]
        means = weighted_mean(nodes.unflatten(1, (self.heads, -1)) / roots, *wiring[:2])
        return means * roots[: wiring.graph.num_targets]

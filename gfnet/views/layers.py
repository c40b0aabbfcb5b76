"""The layers of the corpus view, on a block of its graph whose targets are the first sources."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.graphs.sampler import Block
from gfnet_kernels import Graph, graph_attention
from gfnet_kernels.dispatch import Implementation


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


class Layer(nn.Module, ABC):
    """Projected nodes [sources, H·D] to [targets, H, D], as a softmax-weighted mean of what the sources send."""

    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None = None) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.implementation = implementation

    @abstractmethod
    def send(self, nodes: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        """Values [nodes, H, D] and scores [nodes, H]."""

    @abstractmethod
    def ask(self, nodes: Tensor) -> Tensor:
        """The scores of targets."""

    def receive(self, means: Tensor, degrees: Tensor) -> Tensor:
        return means

    def forward(self, nodes: Tensor, wiring: Wiring) -> Tensor:
        targets = slice(wiring.graph.num_targets)
        inputs = *self.send(nodes, wiring.degrees), self.ask(nodes[targets]), wiring.graph, wiring.bias
        means = graph_attention(*inputs, dropout=self.dropout * self.training, implementation=self.implementation)
        return self.receive(means, wiring.degrees[targets])


class Attention(Layer):
    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None = None) -> None:
        super().__init__(heads, width, dropout, implementation)
        self.source = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)
        self.target = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)

    def send(self, nodes: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        return nodes.unflatten(1, self.source.shape), _scores(nodes, self.source)

    def ask(self, nodes: Tensor) -> Tensor:
        return _scores(nodes, self.target)


def _scores(nodes: Tensor, vectors: Tensor) -> Tensor:
    """Each head's part of a node times its vector. For many nodes, a thin product spares a [nodes, H, D]."""
    if len(nodes) < 256:
        return (nodes.unflatten(1, vectors.shape) * vectors).sum(-1)
    return nodes @ (torch.eye(len(vectors), device=nodes.device)[:, :, None] * vectors).flatten(1).T


class Convolution(Layer):
    """A GCN's D^-1/2 A D^-1/2 in the place of `Attention`. As a weighted mean, it holds on sampled edges too."""

    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None = None) -> None:
        super().__init__(heads, width, 0.0, implementation)

    def send(self, nodes: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
        return (nodes / degrees.sqrt()[:, None]).unflatten(1, (self.heads, -1)), self.ask(nodes)

    def ask(self, nodes: Tensor) -> Tensor:
        return nodes.new_zeros(len(nodes), self.heads)

    def receive(self, means: Tensor, degrees: Tensor) -> Tensor:
        return means * degrees.sqrt()[:, None, None]

"""What the word and sentence views share: aggregation over a weighted graph, and the readout."""

import torch
from torch import Tensor, nn

from gfnet.features.document_graphs import GraphBatch
from gfnet_kernels import Graph, graph_attention
from gfnet_kernels.dispatch import Implementation


def aggregate(states: Tensor, graph: GraphBatch, implementation: Implementation | None = None) -> Tensor:
    """D^-1/2 A D^-1/2 times the states [nodes, width].

    Attention whose scores are all zero weighs by its bias alone, so with log weights as the bias it gives D^-1 A.
    """
    values = (states / graph.root_degrees)[:, None]
    scores = values.new_zeros(values.size(0), 1)
    edges = Graph.from_plan(graph.plan)
    means = graph_attention(values, scores, scores, edges, graph.log_weights, implementation=implementation)
    return means.squeeze(1) * graph.root_degrees


class Readout(nn.Module):
    """The mean plus the maximum of a document's nodes, each gated by its attention (CoGraphNet, eqs. 2 and 3).

    Args:
        inputs: width of a node's state.
        width: of a document's vector.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.attention = nn.Linear(inputs, 1)
        self.embedding = nn.Linear(inputs, width)

    def gates(self, states: Tensor) -> Tensor:
        """[nodes, inputs] to [nodes, 1]."""
        return self.attention(states).sigmoid()

    def forward(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """[nodes, inputs] to [documents, width]. A document without nodes gives zero."""
        gated = self.gates(states) * self.embedding(states).relu()
        documents = graph.sizes.size(0)
        sums = gated.new_zeros(documents, gated.size(1)).index_add(0, graph.document_of, gated)
        return sums / graph.sizes + _maxima(gated, graph.document_of, documents)


def _maxima(values: Tensor, document_of: Tensor, documents: int) -> Tensor:
    """Of values that are not negative. Gathering the winners is far quicker than the gradient of `amax`."""
    nodes, width = values.shape
    index = document_of[:, None].expand_as(values)
    maxima = values.new_zeros(documents, width).scatter_reduce(0, index, values.detach(), "amax")
    is_maximum = values == maxima.index_select(0, document_of)

    numbers = torch.arange(1, nodes + 1, device=values.device, dtype=torch.int32)[:, None]  # 0 is for no node
    winners = torch.zeros_like(maxima, dtype=torch.int32).scatter_reduce(0, index, numbers * is_maximum, "amax")
    return torch.cat([values.new_zeros(1, width), values]).gather(0, winners.long())

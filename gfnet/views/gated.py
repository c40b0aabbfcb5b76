"""What the word and sentence views share: aggregation over a weighted graph, and the readout."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.data.ragged import owners
from gfnet_kernels import Graph, graph_attention
from gfnet_kernels.dispatch import Implementation


def aggregator(
    edge_index: Tensor, weights: Tensor, nodes: int, implementation: Implementation | None = None
) -> Callable[[Tensor], Tensor]:
    """Gives the product with D^-1/2 A D^-1/2, for positive weights."""
    graph, log_weights = Graph.from_edge_index(edge_index, nodes), weights.log()
    degrees = weights.new_zeros(nodes).index_add_(0, edge_index[1], weights)
    roots = torch.where(degrees > 0, degrees.sqrt(), 1)[:, None]

    def aggregate(states: Tensor) -> Tensor:
        values = (states / roots)[:, None]
        scores = values.new_zeros(nodes, 1)  # attention whose scores are all zero weighs by its bias alone
        means = graph_attention(values, scores, scores, graph, log_weights, implementation=implementation)
        return means[:, 0] * roots

    return aggregate


class Readout(nn.Module):
    """The mean plus the maximum of a document's nodes, each gated by its attention (CoGraphNet, eqs. 2 and 3)."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.attention, self.embedding = nn.Linear(inputs, 1), nn.Linear(inputs, width)

    def gates(self, states: Tensor) -> Tensor:
        return self.attention(states).sigmoid()

    def forward(self, states: Tensor, counts: np.ndarray) -> Tensor:
        """[nodes, inputs] to [documents, width]. A document without nodes gives zero."""
        gated = self.gates(states) * self.embedding(states).relu()
        document = torch.from_numpy(owners(counts)).to(states.device)
        sizes = torch.from_numpy(np.maximum(counts, 1)).to(gated)[:, None]
        means = gated.new_zeros(len(counts), gated.size(1)).index_add_(0, document, gated) / sizes
        return means + _maxima(gated, document, len(counts))


def _maxima(values: Tensor, document: Tensor, documents: int) -> Tensor:
    """Of values that are not negative. Gathering the winners is far quicker than the gradient of `amax`."""
    with torch.no_grad():
        index = document[:, None].expand_as(values)
        peaks = values.new_zeros(documents, values.size(1)).scatter_reduce_(0, index, values, "amax")
        rows = torch.arange(1, len(values) + 1, device=values.device, dtype=torch.int32)[:, None]
        winners = torch.zeros_like(peaks, dtype=torch.int32)
        winners.scatter_reduce_(0, index, rows * (values == peaks.index_select(0, document)), "amax")
    return torch.cat([values.new_zeros(1, values.size(1)), values]).gather(0, winners.long())

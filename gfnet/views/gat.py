"""The corpus view's two-layer GAT (deep fusion, eqs. 8–10), and the GCN layer that can stand in for attention.

For each head, a layer computes

    z_j  = W h_j                                        the projection
    e_ij = LeakyReLU(a_target · z_i + a_source · z_j)   eq. 8, plus the edge's bias
    α_ij = softmax_j(e_ij)                              eq. 9
    h'_i = Σ_j α_ij z_j                                 eq. 10

The first layer's heads are joined and pass through ELU. The second's are averaged.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.features.documents import POSITION_BANDS
from gfnet.features.keyword_links import CorpusBatch, CorpusSpec, Subgraph
from gfnet.views.base import Output
from gfnet.views.layers import zero_embedding
from gfnet_kernels import Graph, graph_attention
from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.dropout import Dropout
from gfnet_kernels.gat.scores import node_scores

POSITION_SCALE = 10  # a bias of a few units must be within reach of a few hundred small steps


class Messages(NamedTuple):
    """What nodes send along their edges."""

    values: Tensor  # [nodes, heads, width]
    scores: Tensor  # [nodes, heads]


class GraphLayer(nn.Module, ABC):
    """Gives each target a softmax-weighted mean of its sources' messages.

    Args:
        heads: how many there are.
        width: of each head.
        dropout: on the weights of the mean.
        implementation: of the attention kernel.
    """

    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.implementation = implementation

    @abstractmethod
    def message(self, nodes: Tensor, degrees: Tensor) -> Messages:
        """What projected nodes [nodes, heads · width] send as sources."""

    @abstractmethod
    def query(self, nodes: Tensor) -> Tensor:
        """The scores [nodes, heads] of projected nodes as targets."""

    def update(self, means: Tensor, degrees: Tensor) -> Tensor:
        """The targets' new states, from the weighted means of their messages."""
        return means

    def forward(self, nodes: Tensor, graph: Subgraph) -> Tensor:
        """The subgraph's projected nodes [nodes, heads · width] to its targets' states [targets, heads, width]."""
        targets = graph.plan.num_targets
        messages = self.message(nodes, graph.degrees)
        means = graph_attention(
            messages.values,
            messages.scores,
            self.query(nodes[:targets]),
            Graph.from_plan(graph.plan),
            graph.bias,
            dropout=self.dropout if self.training else 0.0,
            implementation=self.implementation,
        )
        return self.update(means, graph.degrees[:targets])

    def edge_weights(self, nodes: Tensor, graph: Subgraph) -> Tensor:
        """α [edges, heads]."""
        messages = self.message(nodes, graph.degrees)
        queries = self.query(nodes[: graph.plan.num_targets])
        edges = Graph.from_plan(graph.plan)
        _, weights = graph_attention(
            *messages, queries, edges, graph.bias, return_weights=True, implementation="reference"
        )
        return weights


class Attention(GraphLayer):
    """A GAT's layer, after the projection."""

    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None) -> None:
        super().__init__(heads, width, dropout, implementation)
        self.source = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)
        self.target = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)

    def message(self, nodes: Tensor, degrees: Tensor) -> Messages:
        values = nodes.unflatten(1, self.source.shape)
        return Messages(values, *node_scores(values, self.source[None]))

    def query(self, nodes: Tensor) -> Tensor:
        [scores] = node_scores(nodes.unflatten(1, self.target.shape), self.target[None])
        return scores


class Convolution(GraphLayer):
    """A GCN's D^-1/2 A D^-1/2. Written as a weighted mean, it holds on sampled edges too. It has no dropout."""

    def __init__(self, heads: int, width: int, dropout: float, implementation: Implementation | None) -> None:
        super().__init__(heads, width, 0.0, implementation)

    def message(self, nodes: Tensor, degrees: Tensor) -> Messages:
        values = nodes / degrees.sqrt()[:, None]
        return Messages(values.unflatten(1, (self.heads, -1)), self.query(nodes))

    def query(self, nodes: Tensor) -> Tensor:
        return nodes.new_zeros(nodes.size(0), self.heads)

    def update(self, means: Tensor, degrees: Tensor) -> Tensor:
        return means * degrees.sqrt()[:, None, None]


class KeywordProjections(NamedTuple):
    """z of some keywords in each layer. That is all that a document needs of the corpus."""

    first: Tensor  # [keywords, heads · hidden width]
    second: Tensor  # [keywords, heads · output width]


class TwoLayerGAT(nn.Module):
    """The layers' weights, and the documents' way through them. A document receives from itself and its keywords.

    Args:
        spec: the sizes.
        implementation: of the attention kernel.
        dropout: on the nodes' states.
        attention_dropout: on α.
        linear: the class of the projections.
    """

    def __init__(
        self,
        spec: CorpusSpec,
        implementation: Implementation | None,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        linear: type[nn.Linear] = nn.Linear,
    ) -> None:
        super().__init__()
        layer = Attention if spec.layer == "gat" else Convolution
        hidden = spec.heads * spec.hidden_width
        self.dropout = Dropout(dropout)
        self.first_projection = linear(sum(spec.widths), hidden)
        self.first_layer = layer(spec.heads, spec.hidden_width, attention_dropout, implementation)
        self.second_projection = linear(hidden, spec.heads * spec.output_width)
        self.second_layer = layer(spec.heads, spec.output_width, attention_dropout, implementation)
        self.head = nn.Linear(spec.output_width, spec.classes)
        self.position_bias = zero_embedding(POSITION_BANDS, 1) if spec.places else None

    def initialise(self, first_gain: float, second_gain: float) -> None:
        """Draws the weights so that each layer scales its input by its gain, and the head keeps the scale.

        Adam moves a weight by about the learning rate, whatever its gradient. So a low first gain lets a few steps
        outweigh the random start, and a high second one makes them count in the logits. Under torch's own start the
        second layer and the head shrink the first layer's output eightfold, which at a low rate costs many epochs.
        """
        averaged_heads = self.second_layer.heads  # their mean is smaller than each by the root of this
        gains = {
            self.first_projection: first_gain,
            self.second_projection: second_gain * averaged_heads**0.5,
            self.head: 1.0,
        }
        for linear, gain in gains.items():
            nn.init.normal_(linear.weight, std=gain / linear.in_features**0.5)

    def forward(self, documents: Tensor, keywords: KeywordProjections, batch: CorpusBatch) -> Output:
        """From the documents' normalised vectors [documents, sum of widths] to their logits."""
        graph = self._subgraph(batch)
        nodes = self._second_nodes(documents, keywords, graph)
        vector = self.second_layer(nodes, graph).mean(1)
        return Output(self.head(self.dropout(vector))[:, None], vector)

    def between_layers(self, hidden: Tensor) -> Tensor:
        """Joins the first layer's heads [nodes, heads, width], and projects them for the second."""
        return self.second_projection(self.dropout(functional.elu(hidden.flatten(1))))

    def keyword_attention(self, documents: Tensor, keywords: KeywordProjections, batch: CorpusBatch) -> Tensor:
        """The second layer's α on each edge from a keyword, averaged over the heads."""
        graph = self._subgraph(batch)
        weights = self.second_layer.edge_weights(self._second_nodes(documents, keywords, graph), graph)
        return weights[documents.size(0) :].mean(1)

    def _second_nodes(self, documents: Tensor, keywords: KeywordProjections, graph: Subgraph) -> Tensor:
        """z of the documents and their keywords in the second layer."""
        projected = self.first_projection(self.dropout(documents))
        hidden = self.first_layer(torch.cat([projected, keywords.first]), graph)
        return torch.cat([self.between_layers(hidden), keywords.second])

    def _subgraph(self, batch: CorpusBatch) -> Subgraph:
        """With a learned bias for how early in a document each keyword occurs."""
        if self.position_bias is None:
            return batch.graph
        bias = POSITION_SCALE * self.position_bias(batch.bands).squeeze(1)
        self_loops = batch.graph.plan.num_targets
        return batch.graph._replace(bias=batch.graph.bias + functional.pad(bias, (self_loops, 0)))

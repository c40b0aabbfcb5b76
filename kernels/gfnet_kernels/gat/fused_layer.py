"""The forward pass of `GATConv`, which is the same whether or not PyTorch Geometric is installed."""

from typing import Any

import torch
from torch import Tensor, nn

from gfnet_kernels.dispatch import Implementation, check_tensor
from gfnet_kernels.gat.edges import FillValue, is_sparse, weights_like, with_loop_rows
from gfnet_kernels.gat.op import graph_attention
from gfnet_kernels.gat.scores import node_scores
from gfnet_kernels.graph import Graph, adjacency_edges

Features = Tensor | tuple[Tensor, Tensor | None]
Size = tuple[int | None, int | None] | None


class FusedAttention(nn.Module):
    """Runs the fused operator on the weights and options of a subclass, which have the names of PyG's `GATConv`."""

    in_channels: int | tuple[int, int]
    out_channels: int
    heads: int
    concat: bool
    negative_slope: float
    dropout: float
    add_self_loops: bool
    fill_value: FillValue
    flow: str
    lin: Any  # projects both sides, or else is None and leaves that to the next two
    lin_src: Any
    lin_dst: Any
    lin_edge: Any
    res: Any
    att_src: Tensor
    att_dst: Tensor
    att_edge: Any
    bias: Any
    implementation: Implementation | None
    _last: tuple[Tensor, Graph] | None

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        *,
        edge_bias: Tensor | None = None,
    ) -> Any:
        """The targets' new features: [targets, heads · out_channels], or [targets, out_channels] unless `concat`.

        Args:
            x: [nodes, in_channels], or for a bipartite graph the sources' and the targets'.
            edge_index: [2, E], a `Graph`, or a sparse matrix as `Graph.from_adjacency` takes.
            edge_attr: [E, edge_dim], or [E] if that is 1. A layer without `edge_dim` ignores it.
            size: the numbers of sources and targets, needed where the targets have no features.
            return_attention_weights: also return the edges [2, E] as used and their weights [E, heads]. Given a
                sparse matrix, it returns the weights as one.
            edge_bias: [E], added to the scores after the LeakyReLU. An added self-loop gets zero.
        """
        if unsupported := self._unsupported(x, edge_index):
            raise NotImplementedError(f"without PyG, GATConv cannot take {unsupported}")
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        graph = self._graph(edge_index, size, sources, targets)
        values, source_scores, target_scores = self._messages(sources, targets, graph.num_targets)
        edge_scores = None if edge_attr is None or self.lin_edge is None else self._edge_scores(edge_attr, graph)
        if self.add_self_loops:
            if edge_bias is not None:
                check_tensor("edge_bias", edge_bias, (graph.num_edges,), graph.device)
                edge_bias = with_loop_rows(edge_bias[:, None], graph, 0).squeeze(1)
            graph, _ = graph.with_self_loops()

        result = graph_attention(
            values,
            source_scores,
            target_scores,
            graph.reversed() if self._is_reversed else graph,
            edge_bias,
            edge_scores=edge_scores,
            negative_slope=self.negative_slope,
            dropout=self.dropout if self.training else 0.0,
            return_weights=bool(return_attention_weights),
            implementation=self.implementation,
        )
        output = result[0] if return_attention_weights else result
        output = output.flatten(1) if self.concat else output.mean(1)
        if self.res is not None and targets is not None:
            output = output + self.res(targets)
        if self.bias is not None:
            output = output + self.bias
        if return_attention_weights:
            return output, weights_like(edge_index, graph, result[1])
        return output

    @property
    def _is_reversed(self) -> bool:
        """Whether messages go against the edges."""
        return self.flow == "target_to_source"

    def _unsupported(self, x: Features, edges: Any) -> str | None:
        """What the fused layer cannot do of this call, if anything."""
        if self._is_reversed and (is_sparse(edges) or not isinstance(x, Tensor)):
            return "flow='target_to_source' with a sparse matrix or a bipartite graph"
        if self.lin_edge is not None and is_sparse(edges):  # PyG would read the features from the matrix
            return "edge_dim with a sparse matrix"
        return None

    def _messages(self, sources: Tensor, targets: Tensor | None, num_targets: int) -> tuple[Tensor, ...]:
        """The sources' values and scores, and the targets' scores."""
        values = self._project(0, sources)
        if targets is sources and self.lin is not None:
            return values, *node_scores(values, self.att_src, self.att_dst)
        [source_scores] = node_scores(values, self.att_src)
        if targets is None:
            return values, source_scores, values.new_zeros(num_targets, self.heads)
        return values, source_scores, *node_scores(self._project(1, targets), self.att_dst)

    def _project(self, side: int, x: Tensor) -> Tensor:
        """[nodes, heads, out_channels], for the sources (side 0) or the targets (side 1)."""
        width = self.in_channels if isinstance(self.in_channels, int) else self.in_channels[side]
        check_tensor("x", x, (*x.shape[:1], width if width > 0 else x.size(-1)), self.att_src.device)
        projection = (self.lin_src, self.lin_dst)[side] if self.lin is None else self.lin
        return projection(x).unflatten(1, (self.heads, self.out_channels))

    def _edge_scores(self, features: Tensor, graph: Graph) -> Tensor:
        """[edges, heads], with any added loops. Projecting unit vectors spares a tensor of [edges, heads, width]."""
        features = features[:, None] if features.dim() == 1 else features
        check_tensor("edge_attr", features, (graph.num_edges, features.size(-1)), graph.device)
        if self.add_self_loops:
            features = with_loop_rows(features, graph, self.fill_value)
        units = torch.eye(features.size(1), dtype=features.dtype, device=features.device)
        [of_units] = node_scores(self.lin_edge(units).unflatten(1, (self.heads, -1)), self.att_edge)
        return features @ of_units

    def _graph(self, edges: Any, size: Size, sources: Tensor, targets: Tensor | None) -> Graph:
        stated = size or (None, None)
        if isinstance(edges, Graph):
            graph = edges
        elif isinstance(edges, Tensor) and not is_sparse(edges):
            num_targets = (sources if targets is None else targets).size(0) if stated[1] is None else stated[1]
            graph = self._remembered(edges, (sources.size(0), num_targets))
        else:
            graph = self._remembered(*adjacency_edges(edges))

        found = graph.num_sources, graph.num_targets
        given = sources.size(0), None if targets is None else targets.size(0)
        for counts in (given, stated):
            if any(count is not None and count != actual for count, actual in zip(counts, found, strict=True)):
                raise ValueError(f"the graph has {found} sources and targets, but x has {given} and size is {size}")
        return graph

    def _remembered(self, edge_index: Tensor, nodes: tuple[int, int]) -> Graph:
        """Comparing with the last call's edges costs far less than planning, and cannot go stale."""
        if torch.compiler.is_compiling():
            return Graph.from_edge_index(edge_index, nodes)
        if self._last is not None:
            seen, graph = self._last
            alike = (seen.device, seen.dtype, graph.num_sources, graph.num_targets)
            if alike == (edge_index.device, edge_index.dtype, *nodes) and torch.equal(seen, edge_index):
                return graph
        graph = Graph.from_edge_index(edge_index, nodes)
        self._last = edge_index.clone(), graph
        return graph

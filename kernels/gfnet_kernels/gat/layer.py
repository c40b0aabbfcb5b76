"""A module with the arguments and state dict of PyTorch Geometric's `GATConv`."""

from typing import Any

import torch
from torch import Tensor, nn

from gfnet_kernels.dispatch import Implementation, check_tensor
from gfnet_kernels.gat.op import graph_attention
from gfnet_kernels.graph import Graph, adjacency_edges

# PyG's other options, each with the values that ask for nothing more than this layer does.
_NEUTRAL: dict[str, tuple] = {
    "edge_dim": (None,),
    "fill_value": ("mean",),
    "aggr": ("add", "sum"),
    "aggr_kwargs": (None,),
    "flow": ("source_to_target",),
    "decomposed_layers": (1,),
}


def _refuse_unsupported(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _NEUTRAL:
            raise TypeError(f"GATConv has no option {name!r}")
        if isinstance(value, Tensor) or value not in _NEUTRAL[name]:
            raise NotImplementedError(f"GATConv supports only {name}={_NEUTRAL[name][0]!r}, not {value!r}")


class GATConv(nn.Module):
    """Graph attention (Veličković et al., 2018) on the fused operator.

    Args:
        in_channels: the width of a node's features or, for a bipartite graph, of a source's and a target's.
        out_channels: the width of one head's output.
        heads: how many heads attend.
        concat: whether the heads' outputs are laid side by side, and not averaged.
        negative_slope: LeakyReLU's slope below zero.
        dropout: the chance that an attention weight is dropped in training.
        add_self_loops: whether each node gets exactly one edge from itself.
        edge_dim: only None, as edges have no features here.
        fill_value: only "mean", for the same reason.
        bias: whether a learned vector is added to the output.
        residual: whether a projection of each target's features is added to its output.
        implementation: overrides `choose_implementation`.
        **options: PyG's other options, at their defaults. Any other value raises.

    Example:
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 1, 0]])
        >>> GATConv(16, 12, heads=8)(torch.randn(3, 16), edge_index).shape
        torch.Size([3, 96])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: None = None,
        fill_value: str = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        implementation: Implementation | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        _refuse_unsupported({"edge_dim": edge_dim, "fill_value": fill_value, **options})
        shared = isinstance(in_channels, int)
        self._widths = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if min(self._widths) == -1:
            raise NotImplementedError("GATConv cannot infer in_channels=-1; give the width of the input")
        if min(*self._widths, out_channels, heads) < 1 or not 0 <= dropout < 1:
            raise ValueError("in_channels, out_channels and heads must be positive, and dropout in [0, 1)")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.implementation = implementation
        self._last: tuple[Tensor, Graph] | None = None

        width = heads * out_channels if concat else out_channels
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self._projections = ("lin", "lin") if shared else ("lin_src", "lin_dst")
        for name, inputs in dict(zip(self._projections, self._widths, strict=True)).items():
            self.add_module(name, nn.Linear(inputs, heads * out_channels, bias=False))
        self.res = nn.Linear(self._widths[1], width, bias=False) if residual else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            glorot_bound = (6 / sum(parameter.shape[-2:])) ** 0.5
            bound = 0.0 if parameter is self.bias else glorot_bound
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Any,
        edge_attr: None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
        *,
        edge_bias: Tensor | None = None,
    ) -> Any:
        """The targets' new features: [targets, heads · out_channels], or [targets, out_channels] unless `concat`.

        Args:
            x: [nodes, in_channels], or for a bipartite graph the sources' and the targets'.
            edge_index: [2, E], a `Graph`, or a sparse matrix as `Graph.from_adjacency` takes.
            edge_attr: only None.
            size: the numbers of sources and targets, needed where the targets have no features.
            return_attention_weights: also return the edges [2, E] as used and their weights [E, heads].
            edge_bias: [E], added to the scores after the LeakyReLU. An added self-loop gets zero.
        """
        if edge_attr is not None:
            raise NotImplementedError("GATConv takes no edge_attr; edge_bias adds one number to an edge's score")
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        values = self._project(0, sources)
        graph = self._graph(edge_index, size, sources, targets)
        if targets is sources and self._projections[0] == "lin":
            source_scores, target_scores = _scores(values, self.att_src, self.att_dst)
        else:
            (source_scores,) = _scores(values, self.att_src)
            if targets is None:
                target_scores = values.new_zeros(graph.num_targets, self.heads)
            else:
                (target_scores,) = _scores(self._project(1, targets), self.att_dst)
        if self.add_self_loops:
            graph, edge_bias = _add_self_loops(graph, edge_bias)

        result = graph_attention(
            values,
            source_scores,
            target_scores,
            graph,
            edge_bias,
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
            return output, (graph.edge_index, result[1])
        return output

    def _project(self, side: int, x: Tensor) -> Tensor:
        """[nodes, heads, out_channels], for the sources (side 0) or the targets (side 1)."""
        check_tensor("x", x, (*x.shape[:1], self._widths[side]), self.att_src.device)
        return getattr(self, self._projections[side])(x).unflatten(1, (self.heads, self.out_channels))

    def _graph(self, edges: Any, size: tuple[int, int] | None, sources: Tensor, targets: Tensor | None) -> Graph:
        nodes = sources.size(0), (sources if targets is None else targets).size(0)
        if isinstance(edges, Graph):
            graph = edges
        elif isinstance(edges, Tensor) and edges.layout == torch.strided:
            graph = self._remembered(edges, nodes if size is None else (size[0], size[1]))
        else:
            graph = self._remembered(*adjacency_edges(edges))
        found = graph.num_sources, graph.num_targets
        expected = nodes[0], found[1] if targets is None else nodes[1]
        if found != expected or (size is not None and tuple(size) != found):
            raise ValueError(f"the graph has {found} sources and targets, but x has {expected} and size is {size}")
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


def _scores(values: Tensor, *attentions: Tensor) -> tuple[Tensor, ...]:
    """[nodes, H] for each attention vector. One block-diagonal product passes over the values only once."""
    diagonal = torch.eye(values.size(1), dtype=attentions[0].dtype, device=values.device)[:, :, None]
    blocks = torch.cat(attentions)[:, None] * diagonal  # [vectors, H, H, D]
    weight = blocks.flatten(2).flatten(0, 1)
    return nn.functional.linear(values.flatten(1), weight).split(values.size(1), dim=1)


def _add_self_loops(graph: Graph, bias: Tensor | None) -> tuple[Graph, Tensor | None]:
    looped, kept = graph.with_self_loops()
    if bias is None:
        return looped, None
    check_tensor("edge_bias", bias, (graph.num_edges,), graph.device)
    of_loops = bias.new_zeros(min(graph.num_sources, graph.num_targets))
    return looped, torch.cat([bias.index_select(0, kept), of_loops])

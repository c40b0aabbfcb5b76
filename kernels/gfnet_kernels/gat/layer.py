"""A module with the arguments and state dict of PyTorch Geometric's `GATConv`, which needs only torch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.gat.edges import FillValue
from gfnet_kernels.gat.fused_layer import FusedAttention

FLOWS = ("source_to_target", "target_to_source")
# PyG's other options, each with the values that ask for nothing more than this layer does.
_NEUTRAL: dict[str, tuple] = {"aggr": ("add", "sum"), "aggr_kwargs": (None,), "decomposed_layers": (1,)}


def _refuse_unsupported(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name not in _NEUTRAL:
            raise TypeError(f"GATConv has no option {name!r}")
        if value not in _NEUTRAL[name]:
            raise NotImplementedError(f"without PyG, GATConv supports only {name}={_NEUTRAL[name][0]!r}, not {value!r}")


def _glorot(weight: Tensor) -> None:
    if not is_lazy(weight) and weight.numel():
        bound = (6 / sum(weight.shape[-2:])) ** 0.5
        nn.init.uniform_(weight, -bound, bound)


class _LazyProjection(nn.LazyLinear):
    def reset_parameters(self) -> None:
        _glorot(self.weight)


def _projection(inputs: int, outputs: int) -> nn.Module:
    return _LazyProjection(outputs, bias=False) if inputs == -1 else nn.Linear(inputs, outputs, bias=False)


class GATConv(FusedAttention):
    """Graph attention (Veličković et al., 2018) on the fused operator.

    Args:
        in_channels: the width of a node's features or, for a bipartite graph, of a source's and a target's.
            The first call settles a width of -1.
        out_channels: the width of one head's output.
        heads: how many heads attend.
        concat: whether the heads' outputs are laid side by side, and not averaged.
        negative_slope: LeakyReLU's slope below zero.
        dropout: the chance that an attention weight is dropped in training.
        add_self_loops: whether each node gets exactly one edge from itself.
        edge_dim: the width of an edge's features, if they count, or -1.
        fill_value: the features of an added self-loop, or a reduction over its node's other edges, such as "mean".
        bias: whether a learned vector is added to the output.
        residual: whether a projection of each target's features is added to its output.
        implementation: overrides `choose_implementation`.
        flow: `target_to_source` sends the messages against the edges.
        **options: PyG's other options. Without PyG, any value but the default raises.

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
        edge_dim: int | None = None,
        fill_value: FillValue = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        implementation: Implementation | None = None,
        flow: str = "source_to_target",
        **options: Any,
    ) -> None:
        super().__init__()
        _refuse_unsupported(options)
        widths = (in_channels, in_channels) if isinstance(in_channels, int) else in_channels
        if min(*(width for width in widths if width != -1), out_channels, heads) < 1 or not 0 <= dropout < 1:
            raise ValueError("in_channels, out_channels and heads must be positive, and dropout in [0, 1)")
        if flow not in FLOWS:
            raise ValueError(f"flow must be {' or '.join(FLOWS)}, not {flow!r}")
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.heads = heads
        self.concat = concat
        self.negative_slope = negative_slope
        self.dropout = dropout
        self.add_self_loops = add_self_loops
        self.edge_dim = edge_dim
        self.fill_value = fill_value
        self.flow = flow
        self.implementation = implementation
        self._last = None

        joined = heads * out_channels
        width = joined if concat else out_channels
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_edge = None if edge_dim is None else nn.Parameter(torch.empty(1, heads, out_channels))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        is_shared = isinstance(in_channels, int)
        self.lin = _projection(widths[0], joined) if is_shared else None
        self.lin_src = None if is_shared else _projection(widths[0], joined)
        self.lin_dst = None if is_shared else _projection(widths[1], joined)
        self.lin_edge = None if edge_dim is None else _projection(edge_dim, joined)
        self.res = _projection(widths[1], width) if residual else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter is self.bias:
                nn.init.zeros_(parameter)
            else:
                _glorot(parameter)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"

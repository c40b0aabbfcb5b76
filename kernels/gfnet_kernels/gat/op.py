"""The public operator: argument checks and autograd wiring for every implementation."""

from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gfnet_kernels.dispatch import Implementation, choose_implementation
from gfnet_kernels.gat import reference
from gfnet_kernels.gat.problem import Problem, Softmax
from gfnet_kernels.graph import Graph

_TUNED = {"numba": "gfnet_kernels.gat.cpu", "triton": "gfnet_kernels.gat.cuda"}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: ModuleType, *fields: Any) -> Tensor:
        problem = Problem(*fields)
        softmax = kernels.forward(problem)
        # The fp32 output is kept: the backward pass subtracts <dO, O>, and 16 bits would cancel badly.
        ctx.save_for_backward(*softmax, *problem[:5])
        ctx.kernels, ctx.constants = kernels, problem[5:]
        return softmax.output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        softmax, problem = Softmax(*saved[:3]), Problem(*saved[3:], *ctx.constants)
        wants_bias = ctx.needs_input_grad[4]
        *nodes, bias = ctx.kernels.backward(problem, softmax, upstream.contiguous(), wants_bias)
        return None, *nodes, bias if wants_bias else None, None, None, None, None


def _check(values: Tensor, source_scores: Tensor, target_scores: Tensor, bias: Tensor | None, graph: Graph) -> None:
    if values.dim() != 3 or 0 in values.shape[1:]:
        raise ValueError(f"values must have shape [sources, H, D] with H, D > 0, not {list(values.shape)}")
    _, heads, width = values.shape
    for name, tensor, shape in (
        ("values", values, [graph.num_sources, heads, width]),
        ("source_scores", source_scores, [graph.num_sources, heads]),
        ("target_scores", target_scores, [graph.num_targets, heads]),
        ("bias", bias, [graph.num_edges]),
    ):
        if tensor is None:
            continue
        if list(tensor.shape) != shape:
            raise ValueError(f"{name} must have shape {shape}, not {list(tensor.shape)}")
        if tensor.dtype not in _DTYPES:
            raise TypeError(f"{name} must be fp16, bf16, fp32 or fp64, not {tensor.dtype}")
        if tensor.device != graph.device:
            raise ValueError(f"{name} is on {tensor.device}, but the graph is on {graph.device}")


def graph_attention(
    values: Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    graph: Graph,
    bias: Tensor | None = None,
    *,
    negative_slope: float = 0.2,
    dropout: float = 0.0,
    implementation: Implementation | None = None,
) -> Tensor:
    """`O_i = Σ_j dropout(a_ji) V_j`, where `a = softmax_j(LeakyReLU(s_j + t_i) + b_ji)`.

    Args:
        values: V, [sources, H, D].
        source_scores: s, [sources, H].
        target_scores: t, [targets, H].
        graph: the edges j → i.
        bias: b, [E], finite, in the order of the graph's edges.
        negative_slope: LeakyReLU's slope below zero.
        dropout: the chance that an attention weight is dropped. Under one `torch.manual_seed`,
            every implementation on a device drops the same ones.
        implementation: overrides `choose_implementation`.

    Returns:
        [targets, H, D] in the dtype of `values`. A target without edges gives zero.
    """
    _check(values, source_scores, target_scores, bias, graph)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be in [0, 1), not {dropout}")
    name = implementation or choose_implementation(graph.device, values.dtype).name
    if name != "reference" and (name not in _TUNED or values.dtype == torch.float64):
        raise ValueError(f"there is no implementation {name!r} for {values.dtype}")

    exact = torch.promote_types(values.dtype, torch.float32)
    problem = Problem(
        values.contiguous(),
        source_scores.to(exact).contiguous(),
        target_scores.to(exact).contiguous(),
        None if bias is None else bias.to(exact).contiguous(),
        torch.randint(2**31, (1,), device=graph.device) if dropout else graph.sources.new_zeros(1, dtype=torch.int64),
        graph,
        float(negative_slope),
        float(dropout),
    )
    output = reference.attend(problem) if name == "reference" else _Fused.apply(import_module(_TUNED[name]), *problem)
    return output.to(values.dtype)

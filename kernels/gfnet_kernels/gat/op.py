"""The public operator: argument checks and autograd wiring for every implementation."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gfnet_kernels.dispatch import TUNED, Implementation, check_tensor, resolve
from gfnet_kernels.gat import reference
from gfnet_kernels.gat.problem import Problem, Softmax
from gfnet_kernels.graph import Graph
from gfnet_kernels.planning import Rows
from gfnet_kernels.tracing import opaque

SLOPE = 0.2
Inputs = list[Tensor | None]  # the tensors of a Problem


def _forward_shapes(name: str, inputs: Any, *_: Any) -> list[Tensor]:
    values, _, scores = inputs[:3]
    shape = *scores.shape, values.size(2)
    softmax = [values.new_empty(size, dtype=torch.float32) for size in (shape, scores.shape, scores.shape)]
    return softmax + [values.new_empty(shape)] * (values.dtype != torch.float32)


@opaque(_forward_shapes)
def _attend(name: str, inputs: Inputs, slope: float, dropout: float, by_target: list[Tensor]) -> list[Tensor]:
    """The fields of a Softmax, and for 16-bit values the output in their dtype."""
    problem = Problem._make([*inputs, slope, dropout])
    softmax, output = import_module(f"gfnet_kernels.gat.{TUNED[name]}").forward(problem, Rows(*by_target))
    return [*softmax] if output is softmax.output else [*softmax, output]


@opaque(lambda name, inputs, *rest: [torch.empty_like(tensor) for tensor in inputs[: 3 + rest[-1]]])
def _attend_backward(
    name: str,
    inputs: Inputs,
    slope: float,
    dropout: float,
    by_target: list[Tensor],
    by_source: list[Tensor],
    softmax: list[Tensor],
    upstream: Tensor,
    wants_bias: bool,
) -> list[Tensor]:
    problem, plans = Problem._make([*inputs, slope, dropout]), (Rows(*by_target), Rows(*by_source))
    kernels = import_module(f"gfnet_kernels.gat.{TUNED[name]}")
    return [*kernels.backward(problem, *plans, Softmax(*softmax), upstream.contiguous(), wants_bias)[: 3 + wants_bias]]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, name: str, by_target: list, by_source: list, slope: float, dropout: float, *inputs: Any
    ) -> Any:
        results = _attend(name, list(inputs), slope, dropout, by_target)
        ctx.save_for_backward(*results[:3], *inputs)
        ctx.kernels, ctx.constants = name, (slope, dropout, by_target, by_source)
        ctx.wants_bias = inputs[3] is not None and inputs[3].requires_grad
        return results[3] if len(results) > 3 else results[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        arguments: tuple = ctx.kernels, saved[3:], *ctx.constants, saved[:3], upstream, ctx.wants_bias
        gradients = _attend_backward(*arguments)
        return *[None] * 5, *gradients, *[None] * (5 - len(gradients))


def _fused(name: str, problem: Problem, graph: Graph) -> Tensor:
    inputs: Inputs = [None if tensor is None else tensor.contiguous() for tensor in problem[:5]]
    chunked = name == "triton"
    trains = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)
    by_source = list(graph.by_source(chunked)) if trains else []
    return _Fused.apply(name, list(graph.by_target(chunked)), by_source, problem.slope, problem.dropout, *inputs)


def _check(values: Tensor, source_scores: Tensor, target_scores: Tensor, bias: Tensor | None, graph: Graph) -> None:
    if values.dim() != 3 or values.size(1) == 0 or values.size(2) == 0:
        raise ValueError(f"values must have shape [sources, H, D] with H, D > 0, not {list(values.shape)}")
    _, heads, width = values.shape
    check_tensor("values", values, (graph.num_sources, heads, width), graph.device)
    check_tensor("source_scores", source_scores, (graph.num_sources, heads), graph.device)
    check_tensor("target_scores", target_scores, (graph.num_targets, heads), graph.device)
    if bias is not None:
        check_tensor("bias", bias, (graph.num_edges,), graph.device)


def graph_attention(
    values: Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    graph: Graph,
    bias: Tensor | None = None,
    *,
    negative_slope: float = SLOPE,
    dropout: float = 0.0,
    return_weights: bool = False,
    implementation: Implementation | None = None,
) -> Any:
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
        return_weights: also return dropout(a), [E, H], which plain PyTorch computes and differentiates.
        implementation: overrides `choose_implementation`.

    Returns:
        [targets, H, D] in the dtype of `values`. A target without edges gives zero.
    """
    _check(values, source_scores, target_scores, bias, graph)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be in [0, 1), not {dropout}")
    name = resolve(implementation, graph.device, values.dtype)
    seed = torch.randint(2**31, (1,), device=graph.device) if dropout else None
    problem = Problem(values, source_scores, target_scores, bias, seed, float(negative_slope), float(dropout))
    output = reference.attend(problem, graph) if name == "reference" else _fused(name, problem, graph)
    return (output, reference.attention_weights(problem, graph)) if return_weights else output


@torch.no_grad()
def attention_parts(
    values: Tensor,
    source_scores: Tensor,
    target_scores: Tensor,
    graph: Graph,
    bias: Tensor | None = None,
    *,
    implementation: Implementation | None = None,
) -> Softmax:
    """`graph_attention` with each softmax's peak and total, by which those of several sets of edges can be merged.

    Peak and total mean nothing for a target without edges.
    """
    _check(values, source_scores, target_scores, bias, graph)
    name = resolve(implementation, graph.device, values.dtype)
    inputs: Inputs = [x if x is None else x.contiguous() for x in (values, source_scores, target_scores, bias, None)]
    if name != "reference":
        return Softmax(*_attend(name, inputs, SLOPE, 0.0, list(graph.by_target(name == "triton")))[:3])
    problem = Problem._make([*inputs, SLOPE, 0.0])
    return Softmax(reference.attend(problem, graph), *reference.exponentials(problem, graph)[1:])

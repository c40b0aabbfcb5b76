"""The public operator: argument checks and autograd wiring for every implementation."""

from typing import Any, Final

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gfnet_kernels.dispatch import Implementation, check_tensor, resolve, tuned_module
from gfnet_kernels.gat import reference
from gfnet_kernels.gat.problem import Problem, Softmax
from gfnet_kernels.graph import Graph
from gfnet_kernels.planning import Rows
from gfnet_kernels.tracing import opaque

SLOPE = 0.2
Inputs = list[Tensor | None]  # the tensors of a Problem
INPUT_COUNT: Final = 6


def _forward_shapes(name: str, inputs: Any, slope: float, dropout: float, by_target: Any, trains: bool) -> list[Tensor]:
    values, _, target_scores = inputs[:3]
    per_head = target_scores.shape
    per_feature = (*per_head, values.size(2))
    results = [values.new_empty(shape, dtype=torch.float32) for shape in (per_feature, per_head, per_head)]
    if values.dtype != torch.float32:
        results.append(values.new_empty(per_feature))
    if trains and name == "triton":
        results += [values.new_empty(shape, dtype=torch.float32) for shape in (per_feature, per_head)]
    return results


@opaque(_forward_shapes)
def _attend(
    name: str, inputs: Inputs, slope: float, dropout: float, by_target: list[Tensor], trains: bool
) -> list[Tensor]:
    """The fields of a Softmax, for 16-bit values the output in their dtype, and what else the backward pass reads."""
    problem = Problem._make([*inputs, slope, dropout])
    softmax, output, extras = tuned_module("gat", name).forward(problem, Rows(*by_target), trains)
    if output is softmax.output:
        return [*softmax, *extras]
    return [*softmax, output, *extras]


def _backward_shapes(name: str, inputs: Any, *others: Any) -> list[Tensor]:
    wants_bias = others[-1]
    values, source_scores, target_scores, bias, edge_scores, _ = inputs
    differentiated = [values, source_scores, target_scores, bias if wants_bias else None, edge_scores]
    return [torch.empty_like(tensor) for tensor in differentiated if tensor is not None]


@opaque(_backward_shapes)
def _attend_backward(
    name: str,
    inputs: Inputs,
    slope: float,
    dropout: float,
    by_target: list[Tensor],
    by_source: list[Tensor],
    saved: list[Tensor],
    upstream: Tensor,
    wants_bias: bool,
) -> list[Tensor]:
    """The gradients of the values, of both nodes' scores, of the bias if wanted, and of any edge scores."""
    problem = Problem._make([*inputs, slope, dropout])
    kernels = tuned_module("gat", name)
    gradients = kernels.backward(problem, Rows(*by_target), Rows(*by_source), saved, upstream.contiguous(), wants_bias)
    return [gradient for gradient in gradients if gradient is not None]


class _Fused(torch.autograd.Function):
    """`by_source` is empty when no gradient is needed."""

    @staticmethod
    def forward(
        ctx: Any, name: str, by_target: list, by_source: list, slope: float, dropout: float, *inputs: Any
    ) -> Any:
        values, _, _, bias, _, _ = inputs
        saved = list(_attend(name, list(inputs), slope, dropout, by_target, len(by_source) > 0))
        output = saved[0] if values.dtype == torch.float32 else saved.pop(len(Softmax._fields))
        ctx.save_for_backward(*inputs, *saved)
        ctx.constants = name, slope, dropout, by_target, by_source
        ctx.wants_bias = bias is not None and bias.requires_grad
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        name, slope, dropout, by_target, by_source = ctx.constants
        tensors = list(ctx.saved_tensors)
        inputs = tensors[:INPUT_COUNT]
        saved = tensors[INPUT_COUNT:]
        gradients = _attend_backward(
            name, inputs, slope, dropout, by_target, by_source, saved, upstream, ctx.wants_bias
        )
        d_bias = gradients[3] if ctx.wants_bias else None
        d_edge_scores = None if inputs[4] is None else gradients[-1]
        return None, None, None, None, None, *gradients[:3], d_bias, d_edge_scores, None


def _contiguous_inputs(problem: Problem) -> Inputs:
    return [None if tensor is None else tensor.contiguous() for tensor in problem[:INPUT_COUNT]]


def _fused(name: str, problem: Problem, graph: Graph) -> Tensor:
    inputs = _contiguous_inputs(problem)
    chunked = name == "triton"
    trains = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)
    by_target = list(graph.by_target(chunked))
    by_source = list(graph.by_source(chunked)) if trains else []
    return _Fused.apply(name, by_target, by_source, problem.slope, problem.dropout, *inputs)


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
    edge_scores: Tensor | None = None,
    negative_slope: float = SLOPE,
    dropout: float = 0.0,
    return_weights: bool = False,
    implementation: Implementation | None = None,
) -> Any:
    """`O_i = Σ_j dropout(a_ji) V_j`, where `a = softmax_j(LeakyReLU(s_j + t_i + u_ji) + b_ji)`.

    Args:
        values: V, [sources, H, D].
        source_scores: s, [sources, H].
        target_scores: t, [targets, H].
        graph: the edges j → i.
        bias: b, [E], finite, in the order of the graph's edges.
        edge_scores: u, [E, H], in the same order.
        negative_slope: LeakyReLU's slope below zero.
        dropout: the chance that an attention weight is dropped. Under one `torch.manual_seed`,
            every implementation on a device drops the same ones.
        return_weights: also return dropout(a), [E, H], which plain PyTorch computes and differentiates.
        implementation: overrides `choose_implementation`.

    Returns:
        [targets, H, D] in the dtype of `values`. A target without edges gives zero.

    Example:
        >>> graph = Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 1, 0]]), num_nodes=3)
        >>> graph_attention(torch.randn(3, 8, 32), torch.randn(3, 8), torch.randn(3, 8), graph).shape
        torch.Size([3, 8, 32])
    """
    _check(values, source_scores, target_scores, bias, graph)
    if edge_scores is not None:
        check_tensor("edge_scores", edge_scores, (graph.num_edges, values.size(1)), graph.device)
    if not 0 <= dropout < 1:
        raise ValueError(f"dropout must be in [0, 1), not {dropout}")
    name = resolve(implementation, graph.device, values.dtype)
    seed = torch.randint(2**31, (1,), device=graph.device) if dropout else None
    problem = Problem(
        values, source_scores, target_scores, bias, edge_scores, seed, float(negative_slope), float(dropout)
    )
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

    It takes the arguments of `graph_attention`, and gives no gradients.

    Returns:
        The output [targets, H, D], the peak [targets, H] and the total [targets, H]. The last two mean
        nothing for a target without edges.
    """
    _check(values, source_scores, target_scores, bias, graph)
    name = resolve(implementation, graph.device, values.dtype)
    problem = Problem(values, source_scores, target_scores, bias, edge_scores=None, seed=None, slope=SLOPE, dropout=0.0)
    if name == "reference":
        _, peak, total = reference.exponentials(problem, graph)
        return Softmax(reference.attend(problem, graph), peak, total)
    by_target = list(graph.by_target(chunked=name == "triton"))
    results = _attend(name, _contiguous_inputs(problem), SLOPE, 0.0, by_target, False)
    return Softmax(*results[: len(Softmax._fields)])

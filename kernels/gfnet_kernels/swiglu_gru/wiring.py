"""Autograd for the tuned implementations, and the choice between their fused and stepwise forms."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gfnet_kernels.dispatch import tuned_module
from gfnet_kernels.swiglu_gru import stepwise
from gfnet_kernels.swiglu_gru.problem import Scan, Step, Trace
from gfnet_kernels.tracing import opaque


def no_autocast(device: torch.device) -> AbstractContextManager:
    """Turns autocast off. That takes microseconds, so it does nothing where autocast is off already."""
    return torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()


def _kernels(name: str) -> Any:
    return tuned_module("swiglu_gru", name)


def _cell_shapes(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    kernels = _kernels(name)
    step = Step(*inputs)
    state = torch.empty_like(step.h)
    if kernels.fuses_cell(step) and not kernels.KEEPS_PRODUCTS:
        return [state]
    products = step.h.new_empty(step.h.size(0), step.bias_ih.size(0))
    return [state, products, torch.empty_like(products)]


@opaque(_cell_shapes)
def _cell(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    """The next state, and both products unless the backward pass computes them again."""
    kernels = _kernels(name)
    step = Step(*inputs)
    if kernels.fuses_cell(step):
        return kernels.cell(step, candidate)
    return stepwise.cell(kernels, step, candidate)


@opaque(lambda name, candidate, inputs, *_: [torch.empty_like(tensor) for tensor in inputs])
def _cell_backward(
    name: str, candidate: str, inputs: list[Tensor], products: list[Tensor], upstream: Tensor
) -> list[Tensor]:
    kernels = _kernels(name)
    step = Step(*inputs)
    upstream = upstream.contiguous()
    with no_autocast(upstream.device):
        if kernels.fuses_cell(step):
            return [*kernels.cell_backward(step, candidate, products, upstream)]
        return [*stepwise.cell_backward(kernels, step, candidate, products, upstream)]


class FusedCell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, candidate: str, *inputs: Tensor) -> Tensor:
        state, *products = _cell(name, candidate, list(inputs))
        ctx.save_for_backward(*inputs, *products)
        ctx.implementation = name
        ctx.candidate = candidate
        return state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        inputs = saved[: len(Step._fields)]
        products = saved[len(Step._fields) :]
        return None, None, *_cell_backward(ctx.implementation, ctx.candidate, inputs, products, upstream)


@opaque(lambda name, candidate, inputs: [*Trace.empty(Scan(*inputs))], syncs=True)
def _scan(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    kernels = _kernels(name)
    problem = Scan(*inputs)
    if kernels.fuses_scan(problem.start.size(2)):
        return [*kernels.scan(problem, candidate)]
    return [*stepwise.scan(kernels, problem, candidate)]


@opaque(lambda name, candidate, inputs, *_: [torch.empty_like(tensor) for tensor in inputs[:4]], syncs=True)
def _scan_backward(
    name: str, candidate: str, inputs: list[Tensor], read: list[Tensor], upstream: list[Tensor]
) -> list[Tensor]:
    """`read` is the trace's `previous` and `b`; `upstream` belongs to its `states` and `final`."""
    kernels = _kernels(name)
    problem = Scan(*inputs)
    previous, b = read
    d_states, d_final = (gradient.contiguous() for gradient in upstream)
    if kernels.fuses_scan(problem.start.size(2)):
        gradients = kernels.scan_backward(problem, candidate, previous, b, d_states, d_final)
    else:
        gradients = stepwise.scan_backward(kernels, problem, candidate, previous, b, d_states, d_final)
    with no_autocast(b.device):
        d_weight_hh = gradients.b.permute(1, 2, 0) @ previous.transpose(0, 1)
        return [gradients.a, gradients.h, d_weight_hh, gradients.b.sum(0)]


class FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, candidate: str, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        states, final, *read = _scan(name, candidate, list(inputs))
        ctx.save_for_backward(*inputs, *read)
        ctx.implementation = name
        ctx.candidate = candidate
        return states, final

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor, d_final: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        inputs = saved[: len(Scan._fields)]
        read = saved[len(Scan._fields) :]
        gradients = _scan_backward(ctx.implementation, ctx.candidate, inputs, read, [d_states, d_final])
        return None, None, *gradients, None

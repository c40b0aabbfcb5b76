"""Autograd for the tuned implementations, and the choice between their fused and stepwise forms."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gfnet_kernels.dispatch import TUNED
from gfnet_kernels.swiglu_gru import stepwise
from gfnet_kernels.swiglu_gru.problem import Scan, Step, Trace
from gfnet_kernels.tracing import opaque


def no_autocast(device: torch.device) -> AbstractContextManager:
    return torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()


def _kernels(name: str) -> Any:
    return import_module(f"gfnet_kernels.swiglu_gru.{TUNED[name]}")


def _cell_shapes(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    kernels, step = _kernels(name), Step(*inputs)
    kept = kernels.KEEPS_PRODUCTS or not kernels.fuses_cell(step)
    return [torch.empty_like(step.h), *(step.h.new_empty(step.h.size(0), step.bias_ih.size(0)) for _ in "ab" * kept)]


@opaque(_cell_shapes)
def _cell(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    """The next state, and both products unless the backward pass computes them again."""
    kernels, step = _kernels(name), Step(*inputs)
    if kernels.fuses_cell(step):
        return kernels.cell(step, candidate)
    return stepwise.cell(kernels, step, candidate)


@opaque(lambda name, candidate, inputs, *_: [torch.empty_like(tensor) for tensor in inputs])
def _cell_backward(
    name: str, candidate: str, inputs: list[Tensor], products: list[Tensor], upstream: Tensor
) -> list[Tensor]:
    kernels, step, upstream = _kernels(name), Step(*inputs), upstream.contiguous()
    with no_autocast(upstream.device):
        if kernels.fuses_cell(step):
            return [*kernels.cell_backward(step, candidate, products, upstream)]
        return [*stepwise.cell_backward(kernels, step, candidate, products, upstream)]


class FusedCell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, candidate: str, *inputs: Tensor) -> Tensor:
        state, *products = _cell(name, candidate, list(inputs))
        ctx.save_for_backward(*inputs, *products)
        ctx.kernels, ctx.candidate = name, candidate
        return state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        return None, None, *_cell_backward(ctx.kernels, ctx.candidate, saved[:6], saved[6:], upstream)


@opaque(lambda name, candidate, inputs: [*Trace.empty(Scan(*inputs))], syncs=True)
def _scan(name: str, candidate: str, inputs: list[Tensor]) -> list[Tensor]:
    kernels, problem = _kernels(name), Scan(*inputs)
    if kernels.fuses_scan(problem.start.size(2)):
        return [*kernels.scan(problem, candidate)]
    return [*stepwise.scan(kernels, problem, candidate)]


@opaque(lambda name, candidate, inputs, *_: [torch.empty_like(tensor) for tensor in inputs[:4]], syncs=True)
def _scan_backward(
    name: str, candidate: str, inputs: list[Tensor], read: list[Tensor], upstream: list[Tensor]
) -> list[Tensor]:
    """`read` is the trace's `previous` and `b`; `upstream` belongs to its `states` and `final`."""
    kernels, problem, upstream = _kernels(name), Scan(*inputs), [each.contiguous() for each in upstream]
    if kernels.fuses_scan(problem.start.size(2)):
        d = kernels.scan_backward(problem, candidate, *read, *upstream)
    else:
        d = stepwise.scan_backward(kernels, problem, candidate, *read, *upstream)
    with no_autocast(d.b.device):
        return [d.a, d.h, d.b.permute(1, 2, 0) @ read[0].transpose(0, 1), d.b.sum(0)]


class FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, candidate: str, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        states, final, *read = _scan(name, candidate, list(inputs))
        ctx.save_for_backward(*inputs, *read)
        ctx.kernels, ctx.candidate = name, candidate
        return states, final

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_states: Tensor, d_final: Tensor) -> tuple[Tensor | None, ...]:
        saved = list(ctx.saved_tensors)
        return None, None, *_scan_backward(ctx.kernels, ctx.candidate, saved[:5], saved[5:], [d_states, d_final]), None

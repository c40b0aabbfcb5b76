"""The SwiGLU-GRU as library matrix products around one fused kernel for the gates, on any device."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.swiglu_gru.problem import Scan, Slopes, Step, Trace


def cell(kernels: Any, step: Step, candidate: str) -> list[Tensor]:
    """The next state, and both products."""
    a = functional.linear(step.x, step.weight_ih, step.bias_ih)
    b = functional.linear(step.h, step.weight_hh, step.bias_hh)
    state = torch.empty_like(step.h)
    kernels.gate(candidate, a, b, step.h, state)
    return [state, a, b]


def cell_backward(kernels: Any, step: Step, candidate: str, products: list[Tensor], upstream: Tensor) -> Step:
    d = Slopes(*map(torch.empty_like, (*products, step.h)))
    kernels.gate_backward(candidate, *products, step.h, upstream, *d)
    return through_products(step, d, d.a.sum(0), d.b.sum(0))


def through_products(step: Step, d: Slopes, d_bias_ih: Tensor, d_bias_hh: Tensor) -> Step:
    """The gradients of a cell's inputs."""
    d_x, d_h = d.a @ step.weight_ih, d.h.addmm_(d.b, step.weight_hh)
    return Step(d_x, d_h, d.a.T @ step.x, d.b.T @ step.h, d_bias_ih, d_bias_hh)


def _steps(problem: Scan, direction: int, backwards: bool, *tensors: Tensor) -> Iterable[tuple[Tensor, ...]]:
    sizes = problem.batch_sizes.tolist()
    steps = list(zip(*(tensor[:, direction].split(sizes) for tensor in tensors), strict=True))
    return reversed(steps) if backwards else steps


def scan(kernels: Any, problem: Scan, candidate: str) -> Trace:
    trace = Trace.empty(problem)
    trace.final.copy_(problem.start)
    for direction, (h, weight, bias) in enumerate(zip(trace.final, problem.weight_hh.mT, problem.bias_hh, strict=True)):
        for a, state, previous, b in _steps(problem, direction, direction == 1, problem.a, trace.states, *trace[2:]):
            running = h[: a.size(0)]
            torch.addmm(bias, running, weight, out=b)
            kernels.gate(candidate, a, b, previous.copy_(running), state)
            running.copy_(state)
    return trace


def scan_backward(
    kernels: Any, problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> Slopes:
    d = Slopes(torch.empty_like(b), torch.empty_like(b), d_final.clone())
    for direction, (d_h, weight) in enumerate(zip(d.h, problem.weight_hh, strict=True)):
        for *read, d_state, d_a, d_b in _steps(
            problem, direction, direction == 0, problem.a, b, previous, d_states, *d[:2]
        ):
            running = d_h[: d_a.size(0)]
            kernels.gate_backward(candidate, *read, d_state + running, d_a, d_b, running)
            running.addmm_(d_b, weight)
    return d

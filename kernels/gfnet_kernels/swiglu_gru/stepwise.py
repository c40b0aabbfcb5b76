"""The SwiGLU-GRU as library matrix products around one fused kernel for the gates, on any device."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.swiglu_gru.problem import ProductGradients, Scan, Step, Trace


def cell(kernels: Any, step: Step, candidate: str) -> list[Tensor]:
    """The next state, and both products."""
    a = functional.linear(step.x, step.weight_ih, step.bias_ih)
    b = functional.linear(step.h, step.weight_hh, step.bias_hh)
    state = torch.empty_like(step.h)
    kernels.gate(candidate, a, b, step.h, state)
    return [state, a, b]


def cell_backward(kernels: Any, step: Step, candidate: str, products: list[Tensor], upstream: Tensor) -> Step:
    """The gradients of a cell's inputs."""
    a, b = products
    d_a = torch.empty_like(a)
    d_b = torch.empty_like(b)
    d_h = torch.empty_like(step.h)
    kernels.gate_backward(candidate, a, b, step.h, upstream, d_a, d_b, d_h)
    return Step(
        x=d_a @ step.weight_ih,
        h=d_h.addmm_(d_b, step.weight_hh),
        weight_ih=d_a.T @ step.x,
        weight_hh=d_b.T @ step.h,
        bias_ih=d_a.sum(0),
        bias_hh=d_b.sum(0),
    )


def _steps(problem: Scan, direction: int, *tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """Each tensor's rows at each step, in the order in which that direction reads them."""
    sizes = problem.batch_sizes.tolist()
    steps = list(zip(*(tensor[:, direction].split(sizes) for tensor in tensors), strict=True))
    return steps if direction == 0 else steps[::-1]


def scan(kernels: Any, problem: Scan, candidate: str) -> Trace:
    trace = Trace.empty(problem)
    trace.final.copy_(problem.start)
    for direction, h in enumerate(trace.final):
        weight = problem.weight_hh[direction].T
        bias = problem.bias_hh[direction]
        for a, state, previous, b in _steps(problem, direction, problem.a, trace.states, trace.previous, trace.b):
            running = h[: a.size(0)]
            previous.copy_(running)
            torch.addmm(bias, running, weight, out=b)
            kernels.gate(candidate, a, b, previous, state)
            running.copy_(state)
    return trace


def scan_backward(
    kernels: Any, problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> ProductGradients:
    gradients = ProductGradients(torch.empty_like(b), torch.empty_like(b), d_final.clone())
    for direction, d_h in enumerate(gradients.h):
        weight = problem.weight_hh[direction]
        steps = _steps(problem, direction, problem.a, b, previous, d_states, gradients.a, gradients.b)
        for step_a, step_b, h, d_state, d_a, d_b in reversed(steps):
            running = d_h[: h.size(0)]
            kernels.gate_backward(candidate, step_a, step_b, h, d_state + running, d_a, d_b, running)
            running.addmm_(d_b, weight)
    return gradients

"""The SwiGLU-GRU in plain PyTorch: the oracle for the tuned kernels."""

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.swiglu_gru.problem import GATES, Scan, Step


def gate(a: Tensor, b: Tensor, h: Tensor, candidate: str) -> Tensor:
    """The next state, from `a = W x` and `b = U h`."""
    (a_r, a_z, *a_rest), (b_r, b_z, *b_rest) = a.chunk(GATES[candidate], -1), b.chunk(GATES[candidate], -1)
    r, z = (a_r + b_r).sigmoid(), (a_z + b_z).sigmoid()
    n = a_rest[0] + r * b_rest[0]
    if candidate != "tanh":
        n = functional.silu(n) * (a_rest[1] + r * b_rest[1])
    if candidate != "swiglu-unbounded":
        n = n.tanh()
    return n + z * (h - n)


def cell(step: Step, candidate: str) -> Tensor:
    a = functional.linear(step.x, step.weight_ih, step.bias_ih)
    return gate(a, functional.linear(step.h, step.weight_hh, step.bias_hh), step.h, candidate)


def scan(problem: Scan, candidate: str) -> tuple[Tensor, Tensor]:
    """Every state, and the final ones."""
    states, finals = [], []
    for direction, (h, weight, bias) in enumerate(zip(*problem[1:4], strict=True)):
        order, own = -1 if direction else 1, []
        for a in problem.a[:, direction].split(problem.batch_sizes.tolist())[::order]:
            running = h[: len(a)]
            own.append(gate(a, functional.linear(running, weight, bias), running, candidate))
            h = torch.cat([own[-1], h[len(a) :]])
        states.append(torch.cat(own[::order]))
        finals.append(h)
    return torch.stack(states, dim=1), torch.stack(finals)

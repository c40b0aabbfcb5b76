"""The SwiGLU-GRU in plain PyTorch: the oracle for the tuned kernels."""

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.swiglu_gru.problem import GATES, Scan, Step


def gate(a: Tensor, b: Tensor, h: Tensor, candidate: str) -> Tensor:
    """The next state, from `a = W x` and `b = U h`."""
    from_x = a.chunk(GATES[candidate], -1)
    from_h = b.chunk(GATES[candidate], -1)
    r = (from_x[0] + from_h[0]).sigmoid()
    z = (from_x[1] + from_h[1]).sigmoid()
    p = from_x[2] + r * from_h[2]
    if candidate == "tanh":
        n = p
    else:
        q = from_x[3] + r * from_h[3]
        n = functional.silu(p) * q
    if candidate != "swiglu-unbounded":
        n = n.tanh()
    return n + z * (h - n)


def cell(step: Step, candidate: str) -> Tensor:
    a = functional.linear(step.x, step.weight_ih, step.bias_ih)
    b = functional.linear(step.h, step.weight_hh, step.bias_hh)
    return gate(a, b, step.h, candidate)


def scan(problem: Scan, candidate: str) -> tuple[Tensor, Tensor]:
    """Every state, and the final ones.

    It pads the sequences to one length, so that no shape depends on the values of `batch_sizes`, as export needs.
    """
    rows, directions, _ = problem.a.shape
    sizes = problem.batch_sizes.to(problem.a.device, non_blocking=True)[:, None]
    sequence = torch.arange(problem.start.size(1), device=problem.a.device)
    running = sequence < sizes  # [steps, sequences]
    row = torch.where(running, sizes.cumsum(0) - sizes + sequence, rows)  # padding gets a spare row
    padded = functional.pad(problem.a, (0, 0, 0, 0, 0, 1))[row]

    states = []
    finals = []
    for direction in range(directions):
        h = problem.start[direction]
        steps = list(enumerate(padded[:, :, direction].unbind()))
        history = {}
        for step, a in steps if direction == 0 else reversed(steps):
            b = functional.linear(h, problem.weight_hh[direction], problem.bias_hh[direction])
            h = torch.where(running[step, :, None], gate(a, b, h, candidate), h)
            history[step] = h
        states.append(torch.cat([history[step] for step in sorted(history)]))
        finals.append(h)

    places = torch.arange(row.numel(), device=row.device)
    place_of_row = places.new_zeros(rows + 1).scatter(0, row.flatten(), places)[:rows]
    return torch.stack(states, dim=1).index_select(0, place_of_row), torch.stack(finals)

"""One step of the SwiGLU-GRU beside the same formula in eager and compiled PyTorch."""

from argparse import ArgumentParser, Namespace
from functools import partial

import torch

from benchmarks.kernels.measure import DEVICE, ON_GPU, OURS, Case, Contender, Floor, Makers
from benchmarks.kernels.running import Setup, run_benchmarks
from gfnet_kernels import SwiGLUGRUCell
from gfnet_kernels.swiglu_gru import reference
from gfnet_kernels.swiglu_gru.problem import Step

ROW_TRANSFERS = 8  # x and h are read in both passes; the state, its gradient and theirs move once


def cell_case(rows: int, width: int, setup: Setup) -> tuple[str, Floor, Makers]:
    cell = SwiGLUGRUCell(width, width, device=DEVICE, dtype=setup.dtype, implementation=setup.implementation)
    x = torch.randn(rows, width, device=DEVICE, dtype=setup.dtype, requires_grad=True)
    h = torch.randn_like(x, requires_grad=True)
    step = Step(x, h, *cell.parameters())
    makers = {
        OURS: lambda: Contender(partial(cell, x, h), step),
        "eager": lambda: Contender(partial(reference.cell, step, "swiglu"), step),
        "compiled": lambda: Contender(partial(torch.compile(reference.cell, dynamic=False), step, "swiglu"), step),
    }
    forward_flop = 2 * rows * 8 * width**2
    floor = Floor(ROW_TRANSFERS * rows * width * setup.dtype.itemsize, 3 * forward_flop)
    return f"{rows:,} rows, width {width}", floor, makers


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[96, 128, 256, 768])
    parser.add_argument("--rows", nargs="+", type=int, default=[16_384, 262_144] if ON_GPU else [64, 1024, 16_384])


def cases(arguments: Namespace, setup: Setup) -> list[Case]:
    if setup.rehearse:
        return [Case("width ≤ 128", partial(cell_case, 8, 16, setup))]
    found = []
    for width in arguments.widths:
        group = "width ≤ 128" if width <= 128 else f"width {width}"
        found += [Case(group, partial(cell_case, rows, width, setup)) for rows in arguments.rows]
    return found


if __name__ == "__main__":
    run_benchmarks(__doc__, "cell")

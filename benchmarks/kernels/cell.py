"""One step of the SwiGLU-GRU beside the same formula in eager and compiled PyTorch."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch

from benchmarks.kernels.measure import DEVICE, Contender, floor_ms, race
from benchmarks.kernels.report import DTYPES, OURS, Case, parser_for, report
from gfnet_kernels import SwiGLUGRUCell
from gfnet_kernels.swiglu_gru import reference
from gfnet_kernels.swiglu_gru.problem import Step

ROW_TRANSFERS = 8  # x and h are read in both passes; the state, its gradient and theirs move once


def contenders(rows: int, width: int, dtype: torch.dtype, **options: str | None) -> dict[str, Callable[[], Contender]]:
    cell = SwiGLUGRUCell(width, width, device=DEVICE, dtype=dtype, **options)
    inputs = [torch.randn(rows, width, device=DEVICE, dtype=dtype, requires_grad=True) for _ in "xh"]
    step = Step(*inputs, *cell.parameters())
    return {
        OURS: lambda: Contender(partial(cell, *inputs), step),
        "eager": lambda: Contender(partial(reference.cell, step, "swiglu"), step),
        "compiled": lambda: Contender(partial(torch.compile(reference.cell, dynamic=False), step, "swiglu"), step),
    }


def cases(arguments: Namespace) -> Iterator[Case]:
    dtype, options = DTYPES[arguments.dtype], {"implementation": "triton" if arguments.rehearse else None}
    for width in arguments.widths:
        for rows in arguments.rows:
            floor = floor_ms(dtype, ROW_TRANSFERS * rows * width * dtype.itemsize, 3 * 2 * rows * 8 * width**2)
            results = race(contenders(rows, width, dtype, **options))
            yield Case(
                "width ≤ 128" if width <= 128 else f"width {width}", f"{rows:,} rows, width {width}", floor, results
            )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[96, 128, 256, 768])
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[16_384, 262_144] if DEVICE.type == "cuda" else [64, 1024, 16_384]
    )
    arguments = parser.parse_args()
    if arguments.rehearse:
        arguments.widths, arguments.rows = [16], [8]
    report("cell", arguments, cases(arguments))


if __name__ == "__main__":
    main()

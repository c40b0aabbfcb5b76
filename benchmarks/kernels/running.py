"""The benchmarks' command line: their common options, and the order in which their cases run."""

import os
import sys
from argparse import ArgumentParser
from collections import deque
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.kernels.measure import ON_GPU, OURS, floor_ms
from benchmarks.kernels.report import DTYPES, Report, Row
from benchmarks.kernels.worker import Worker

WORKERS_A_CORE = 2


class Setup(NamedTuple):
    """What all cases of a run have in common."""

    dtype: torch.dtype
    rehearse: bool

    @property
    def implementation(self) -> str | None:
        return "triton" if self.rehearse else None


def parser_for(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16" if ON_GPU else "fp32")
    parser.add_argument("--rehearse", action="store_true", help="tiny cases, on Triton even without a GPU")
    return parser


def run_benchmarks(description: str | None, *names: str) -> None:
    """Runs the benchmarks in the modules of these names, and exits with 1 if gfnet failed in any case.

    On a GPU many cases warm up side by side, since compiling the peers takes far longer than timing
    them. Nothing is timed while anything else warms up or runs.
    """
    modules = {name: import_module(f"benchmarks.kernels.{name}") for name in names}
    parser = parser_for(description)
    parser.add_argument("--wait", action="store_true", help="warm up, but time nothing until standard input ends")
    if len(names) == 1:
        modules[names[0]].add_options(parser)
    arguments = parser.parse_args()
    setup = Setup(DTYPES[arguments.dtype], arguments.rehearse)

    cases = {}
    for name, module in modules.items():
        defaults = ArgumentParser()
        module.add_options(defaults)
        cases[name] = module.cases(arguments if len(names) == 1 else defaults.parse_args([]), setup)

    waiting = deque(case for name in names for case in cases[name])
    warm: deque[Worker] = deque()

    def warm_up_more() -> None:
        together = WORKERS_A_CORE * (os.cpu_count() or 1) if ON_GPU else 1
        warm.extend(Worker(waiting.popleft()) for _ in range(min(together, len(waiting))))
        for worker in warm:
            worker.wait_until_warm()

    warm_up_more()
    if arguments.wait:
        sys.stdin.read()

    failed = False
    for name in names:
        report = Report(name, arguments.dtype, arguments.rehearse, arguments.out)
        for case in cases[name]:
            if not warm:
                warm_up_more()
            worker = warm.popleft()
            results = worker.race()
            report.add(Row(case.group, worker.name, floor_ms(setup.dtype, worker.floor), results))
            failed = failed or "failed" in results[OURS]
        report.finish()
    sys.exit(1 if failed else 0)

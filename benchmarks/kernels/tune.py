"""Sweeps the tuning table on this GPU, and writes the new table for review.

Each entry climbs from its current settings, doubling or halving one at a time. A candidate counts
only if it compiles without spilling and matches the reference.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.kernels import attention, cell, scan
from benchmarks.kernels.graphs import FOLDER, load_graph
from benchmarks.kernels.measure import DEVICE, Contender
from benchmarks.kernels.report import DTYPES, OURS, parser_for
from gfnet_kernels import launching
from gfnet_kernels.parity import shares_of_tolerance
from gfnet_kernels.samples import SAMPLES, heads_for

Settings = dict[str, int]
RANGES = {"BLOCK_E": (2, 64), "BLOCK_M": (16, 256), "BLOCK_N": (16, 512), "BLOCK_K": (16, 128), "num_warps": (1, 16)}
GAIN = 0.97  # a candidate must take less than this share of the time, so that noise changes nothing


def neighbours(name: str, settings: Settings) -> Iterator[Settings]:
    for key, value in settings.items():
        least, most = (1, 32) if name.startswith("gate") and key == "BLOCK_M" else RANGES.get(key, (1, 5))
        for other in (value + 1, value - 1) if key == "num_stages" else (value * 2, value // 2):
            if least <= other <= most:
                yield settings | {key: other}


def workload(operator: str, size: int, dtype: torch.dtype, graph: str, rehearse: bool) -> Contender:
    if operator == "attend":
        edges, heads = load_graph(graph, FOLDER, DEVICE), heads_for(size)
        makers = attention.operators(edges, size // heads, dtype, heads, implementation="triton")
    elif operator == "scan":
        makers = scan.contenders(scan.spread(*(3, 2) if rehearse else (256, 64)), size, dtype, implementation="triton")
    else:
        makers = cell.contenders(8 if rehearse else 65_536, size, dtype, implementation="triton")
    return makers[OURS]()


def kernel_ms(name: str, work: Contender) -> float:
    """The time of that kernel within the workload, or infinity if it spills."""
    times, launch = [], launching.launch

    def timed(kernel: Any, *arguments: Any, **constants: Any) -> None:
        compiled = launch(kernel, *arguments, **constants)
        if kernel.__name__ == name:
            again = partial(launch, kernel, *arguments, **constants)
            times.append(torch.inf if getattr(compiled, "n_spills", 0) else _time_ms(again))

    launching.launch = timed
    try:
        output = work.forward()
        torch.autograd.grad(output, work.leaves, torch.randn_like(output))
    finally:
        launching.launch = launch
    return min(times)


def _time_ms(work: Callable[[], object]) -> float:
    if DEVICE.type == "cuda":
        from triton.testing import do_bench

        return do_bench(work, warmup=2, rep=15, return_mode="median")
    start = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - start)


def climb(key: str, graph: str, rehearse: bool, deadline: float) -> None:
    name, itemsize, size = key.split("/")
    operator, dtype = name.removesuffix("_backward"), DTYPES["bf16" if itemsize == "2" else "fp32"]
    work = workload(operator, int(size), dtype, graph, rehearse)
    best = launching.TABLE[key]
    first = quickest = kernel_ms(name, work)
    tried = [best]
    while time.monotonic() < deadline and (untried := [each for each in neighbours(name, best) if each not in tried]):
        tried.append(untried[0])
        launching.TABLE[key] = untried[0]
        try:
            ms = kernel_ms(name, work)
            sample = SAMPLES[operator](int(size), DEVICE, dtype, implementation="triton")
            if ms < GAIN * quickest and max(shares_of_tolerance(*sample).values()) <= 1:
                best, quickest = untried[0], ms
        except Exception as error:  # too much shared memory, or a shape that the compiler refuses
            print(f"  {untried[0]}: {type(error).__name__}")
        if rehearse:
            break
    launching.TABLE[key] = best
    print(f"{key}: {first:.3f} ms to {quickest:.3f} ms after {len(tried)} settings: {best}", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the keys to sweep, among those of --dtype")
    parser.add_argument("--seconds", type=float, default=480, help="default: %(default)s")
    parser.add_argument("--table", type=Path, help=f"where to write; default: OUT/{launching.TABLE_FILE.name}")
    arguments = parser.parse_args()
    if DEVICE.type != "cuda" and not arguments.rehearse:
        parser.error("there is no GPU; --rehearse runs tiny cases in Triton's interpreter")
    graph = "tiny" if arguments.rehearse else "r52-unpruned" if (FOLDER / "r52-unpruned.npz").exists() else "uniform"
    itemsize = f"/{DTYPES[arguments.dtype].itemsize}/"
    keys = [key for key in launching.TABLE if itemsize in key and re.search(arguments.only, key)]
    table, end = arguments.table or arguments.out / launching.TABLE_FILE.name, time.monotonic() + arguments.seconds
    table.parent.mkdir(parents=True, exist_ok=True)
    for number, key in enumerate(keys):
        climb(key, graph, arguments.rehearse, time.monotonic() + (end - time.monotonic()) / (len(keys) - number))
        lines = [f'  "{entry}": {json.dumps(settings)}' for entry, settings in launching.TABLE.items()]
        table.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {table}; to ship it, copy it to {launching.TABLE_FILE.name} in gfnet_kernels and run the tests")


if __name__ == "__main__":
    main()

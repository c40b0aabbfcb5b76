"""Tries other settings for the tuning table on this GPU, and writes the new table for review.

Every core compiles candidates, and they take turns on the GPU. A candidate counts only if it does not
spill, and gives the results of the current settings, which the tests hold to the reference.
"""

import json
import multiprocessing
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from benchmarks.kernels import attention, cell, scan
from benchmarks.kernels.graphs import FOLDER, load_graph
from benchmarks.kernels.measure import DEVICE, ON_GPU, OURS, Contender
from benchmarks.kernels.report import DTYPES
from benchmarks.kernels.running import Setup, parser_for
from gfnet_kernels import launching
from gfnet_kernels.parity import TOLERANCE, error
from gfnet_kernels.samples import heads_for
from gfnet_kernels.swiglu_gru import cuda

Settings = dict[str, int]
RANGES = {
    "BLOCK_E": (2, 32),
    "BLOCK_R": (1, 8),
    "BLOCK_M": (1, 256),
    "BLOCK_N": (16, 256),
    "BLOCK_K": (16, 128),
    "num_warps": (1, 16),
    "num_stages": (1, 5),
    "occupancy": (1, 4),
}
GAIN = 0.97  # a candidate must take less than this share of the time, so that noise changes nothing
REPEATS = 5
HEAD_START = (
    400_000  # clock cycles for which the GPU waits, so that the host has queued the launch before timing starts
)

_gpu_turn: Any = None  # the lock that a process holds while it measures


class Trial(NamedTuple):
    key: str
    settings: Settings
    ms: float = torch.inf
    remark: str = ""


def candidates(settings: Settings) -> list[Settings]:
    """Every way to move each setting at most one step up or down, those with the fewest changes first."""
    choices = []
    for name, value in settings.items():
        least, most = RANGES[name]
        steps = (value + 1, value - 1) if name in ("num_stages", "occupancy") else (value * 2, value // 2)
        choices.append([value, *(step for step in steps if least <= step <= most)])
    found = [dict(zip(settings, values, strict=True)) for values in product(*choices)]
    return sorted(found, key=lambda candidate: len(candidate.items() - settings.items()))


@cache
def workload(key: str, rehearse: bool) -> Contender:
    """A problem on which an entry's kernel runs."""
    name, itemsize, size = key.split("/")
    width = int(size)
    setup = Setup(DTYPES["bf16" if itemsize == "2" else "fp32"], rehearse)
    if name.startswith("attend"):
        graph = "r52" if (FOLDER / "r52.npz").exists() else "uniform"
        edges = load_graph("tiny" if rehearse else graph, FOLDER, DEVICE)
        heads = heads_for(width)
        makers = attention.operators(edges, width // heads, setup, heads)
    elif name.startswith("scan"):
        *_, makers = scan.scan_case(3, 2, width, setup) if rehearse else scan.scan_case(256, 32, width, setup)
    else:
        *_, makers = cell.cell_case(8 if rehearse else 2**23 // width, width, setup)
    return makers[OURS]()


def _run(key: str, settings: Settings, rehearse: bool, launch: Callable) -> list[Tensor]:
    """The workload's output and gradients under these settings, with `launch` for the entry's own kernel."""
    name = key.split("/")[0]
    usual_launch = launching.launch

    def choose(kernel: Any, *arguments: Any, **constants: Any) -> None:
        chosen = launch if kernel.__name__ == name.partition(".")[0] else usual_launch
        chosen(kernel, *arguments, **constants)

    work = workload(key, rehearse)
    widest_resident = cuda.WIDEST_RESIDENT_CELL if name.endswith(".resident") else 0
    with (
        mock.patch.dict(launching.TABLE, {key: settings}),
        mock.patch.object(launching, "launch", choose),
        mock.patch.object(cuda, "WIDEST_RESIDENT_CELL", widest_resident),
    ):
        output = work.forward()
        torch.manual_seed(0)
        return [output.detach(), *torch.autograd.grad(output, work.leaves, torch.randn_like(output))]


def _compile(kernel: Any, grid: tuple, *arguments: Any, **constants: Any) -> None:
    if ON_GPU:
        kernel.warmup(*arguments, grid=grid, **constants, enable_fp_fusion=True)


def _time_ms(work: Callable[[], object]) -> float:
    if not ON_GPU:
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)
    times = []
    for _ in range(REPEATS):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(HEAD_START)
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times)  # another process's work can only add to a time


def _share_lock(lock: Any) -> None:
    global _gpu_turn
    _gpu_turn = lock


def try_settings(trial: Trial, rehearse: bool) -> Trial:
    """The trial with its kernel's time, or with the reason why it does not count."""
    run = partial(_run, trial.key, rehearse=rehearse)
    launch = launching.launch
    launches = []

    def remember(*arguments: Any, **constants: Any) -> None:
        launches.append((launch(*arguments, **constants), partial(launch, *arguments, **constants)))

    try:
        run(launching.TABLE[trial.key], launch=_compile)
        run(trial.settings, launch=_compile)
        with _gpu_turn:
            expected = run(launching.TABLE[trial.key], launch=launch)
            actual = run(trial.settings, launch=remember)
            if max(map(error, actual, expected)) > 2 * TOLERANCE[actual[0].dtype]:
                return trial._replace(remark="gives other results")
            binary, again = launches[0]
            ms = _time_ms(again)
    except Exception as failure:  # too much shared memory, or a shape that the compiler refuses
        return trial._replace(remark=f"{type(failure).__name__}: {str(failure)[:80]!r}")
    if getattr(binary, "n_spills", 0):
        return trial._replace(remark=f"spills, and takes {ms:.4f} ms")
    return trial._replace(ms=ms)


def plan_trials(keys: list[str], most: int) -> list[Trial]:
    """Each key's first candidate, then each key's second, and so on, so that a deadline cuts all keys alike."""
    lists = {key: candidates(launching.TABLE[key]) for key in keys}
    return [Trial(key, lists[key][rank]) for rank in range(most) for key in keys if rank < len(lists[key])]


def run_trials(trials: list[Trial], rehearse: bool, seconds: float, processes: int) -> dict[str, list[Trial]]:
    """The trials that ended in time, by key."""
    deadline = time.monotonic() + seconds
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    done = defaultdict(list)
    with context.Pool(processes, _share_lock, [context.Lock()]) as pool:
        results = pool.imap_unordered(partial(try_settings, rehearse=rehearse), trials)
        with suppress(multiprocessing.TimeoutError):
            for _ in trials:
                trial = results.next(max(0, deadline - time.monotonic()))
                done[trial.key].append(trial)
    return done


def choose(key: str, trials: list[Trial]) -> Settings:
    """Prints an entry's trials from the quickest down, and gives the settings to keep."""
    current = launching.TABLE[key]
    current_ms = min((trial.ms for trial in trials if trial.settings == current), default=torch.inf)
    trials = sorted(trials, key=lambda trial: trial.ms)
    print(f"{key}: {current_ms:.4f} ms with {current}")
    for trial in trials:
        print(f"  {trial.settings}: {trial.remark or f'{trial.ms:.4f} ms'}")
    return trials[0].settings if trials[0].ms < GAIN * current_ms else current


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="the keys to tune, among those of --dtype")
    parser.add_argument("--seconds", type=float, default=480, help="default: %(default)s")
    parser.add_argument("--processes", type=int, default=os.cpu_count() if ON_GPU else 1, help="how many compile")
    parser.add_argument("--table", type=Path, help=f"where to write; default: OUT/{launching.TABLE_FILE.name}")
    arguments = parser.parse_args()
    if not ON_GPU and not arguments.rehearse:
        parser.error("there is no GPU; --rehearse runs tiny cases in Triton's interpreter")

    itemsize = f"/{DTYPES[arguments.dtype].itemsize}/"
    keys = [key for key in launching.TABLE if itemsize in key and re.search(arguments.only, key)]
    trials = plan_trials(keys, most=2 if arguments.rehearse else 100)
    done = run_trials(trials, arguments.rehearse, arguments.seconds, arguments.processes)
    table = launching.TABLE | {key: choose(key, done[key]) for key in keys if done[key]}

    path = arguments.table or arguments.out / launching.TABLE_FILE.name
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f'  "{key}": {json.dumps(settings)}' for key, settings in table.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(f"wrote {path}; to ship it, copy it to {launching.TABLE_FILE.name} in gfnet_kernels and run the tests")


if __name__ == "__main__":
    main()

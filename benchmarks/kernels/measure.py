"""Times contenders side by side, and finds their peak memory and the device's limits."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
if DEVICE.type == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")  # for rehearsals
ROUNDS, MOST_ROUNDS, SECONDS = 3, 200, 1.0  # a case runs at least ROUNDS times, and on until SECONDS have passed


class Contender(NamedTuple):
    forward: Callable[[], Tensor]
    leaves: Sequence[Tensor]  # what the backward pass differentiates


def _now() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class _Entry:
    def __init__(self, contender: Contender) -> None:
        self.contender, self.times = contender, []
        output = contender.forward()
        self.upstream = torch.randn_like(output)
        torch.autograd.grad(output, contender.leaves, self.upstream)

    def run(self) -> tuple[float, float]:
        start = _now()
        output = self.contender.forward()
        middle = _now()
        torch.autograd.grad(output, self.contender.leaves, self.upstream)
        return middle - start, _now() - middle

    def peak_bytes(self) -> int:
        """The most that torch's allocator holds during a run, beyond what it held before."""
        if DEVICE.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.run()
            return torch.cuda.max_memory_allocated() - before
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.run()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        return max(accumulate((event.nbytes() for event in events if event.name() == "[memory]"), initial=0))


def race(makers: Mapping[str, Callable[[], Contender]]) -> dict[str, dict[str, Any]]:
    """Each contender's medians, or why it could not run. They take turns, after a warm-up."""
    entries, results = {}, {}
    torch.compiler.reset()
    for name, make in makers.items():
        try:
            entry = _Entry(make())
            results[name] = {"peak_mb": entry.peak_bytes() / 2**20}
            entries[name] = entry
        except Exception as error:  # a peer may be missing, or too large for the device
            results[name] = {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:120]}
    start = _now()
    for number in range(MOST_ROUNDS):
        if number >= ROUNDS and _now() - start > SECONDS:
            break
        for entry in entries.values():
            entry.times.append(entry.run())
    for name, entry in entries.items():
        forward, backward = (1000 * statistics.median(column) for column in zip(*entry.times, strict=True))
        totals = [1000 * sum(pair) for pair in entry.times]
        results[name] |= {"forward_ms": forward, "backward_ms": backward, "total_ms": statistics.median(totals)}
        results[name] |= {"least_ms": min(totals), "most_ms": max(totals), "rounds": len(totals)}
    return results


def _best_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = _now()
        work()
        times.append(_now() - start)
    return min(times)


@cache
def limits(dtype: torch.dtype) -> dict[str, float]:
    """What a large copy and a large matrix product reach on this device."""
    gpu = DEVICE.type == "cuda"
    source, target = torch.zeros(2, 2**28 if gpu else 2**26, device=DEVICE)
    side = 8192 if gpu else 1536
    left, product = torch.randn(2, side, side, device=DEVICE, dtype=dtype)
    return {
        "bytes_per_second": 2 * source.nbytes / _best_seconds(lambda: target.copy_(source)),
        "flop_per_second": 2 * side**3 / _best_seconds(lambda: torch.mm(left, left, out=product)),
    }


def floor_ms(dtype: torch.dtype, moved_bytes: float, flop: float) -> float:
    """The time of the traffic or of the arithmetic at `limits`, whichever is longer."""
    rates = limits(dtype)
    return 1000 * max(moved_bytes / rates["bytes_per_second"], flop / rates["flop_per_second"])

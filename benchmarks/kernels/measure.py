"""Times a contender, and finds its peak memory and the device's limits."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

ON_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
if not ON_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # for rehearsals

OURS = "gfnet"
FEWEST_ROUNDS = 3
MOST_ROUNDS = 200
SECONDS = 0.25 if ON_GPU else 1.0  # rounds go on until this has passed


class Contender(NamedTuple):
    forward: Callable[[], Tensor]
    leaves: Sequence[Tensor]  # what the backward pass differentiates


Makers = dict[str, Callable[[], Contender]]


class Floor(NamedTuple):
    """What any implementation must do."""

    moved_bytes: float
    flop: float


class Case(NamedTuple):
    """One problem. `build` gives its name, its floor and its contenders, and is called in a process of its own."""

    group: str  # the cases of a group share a geometric mean
    build: Callable[[], tuple[str, Floor, Makers]]


def _now() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Entry:
    """A contender that has run once, so that all is compiled."""

    def __init__(self, contender: Contender) -> None:
        self.contender = contender
        output = contender.forward()
        self.upstream = torch.randn_like(output)
        torch.autograd.grad(output, contender.leaves, self.upstream)
        _now()

    def run(self) -> tuple[float, float]:
        """The seconds of the forward and of the backward pass, each from an idle device to an idle device."""
        start = _now()
        output = self.contender.forward()
        middle = _now()
        torch.autograd.grad(output, self.contender.leaves, self.upstream)
        return middle - start, _now() - middle

    def peak_bytes(self) -> int:
        """The most that torch's allocator holds during a run, beyond what it held before."""
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.run()
            return torch.cuda.max_memory_allocated() - before
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.run()
        events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
        return max(accumulate((event.nbytes() for event in events if event.name() == "[memory]"), initial=0))


def summarise(times: list[tuple[float, float]]) -> dict[str, Any]:
    totals = [1000 * (forward + backward) for forward, backward in times]
    return {
        "forward_ms": 1000 * statistics.median(forward for forward, _ in times),
        "backward_ms": 1000 * statistics.median(backward for _, backward in times),
        "total_ms": statistics.median(totals),
        "least_ms": min(totals),
        "most_ms": max(totals),
        "rounds": len(totals),
    }


def rounds() -> Iterator[int]:
    """Counts a race's rounds, until there have been enough."""
    start = _now()
    for number in range(MOST_ROUNDS):
        if number >= FEWEST_ROUNDS and _now() - start > SECONDS:
            return
        yield number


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
    source, target = torch.zeros(2, 2**28 if ON_GPU else 2**26, device=DEVICE)
    side = 8192 if ON_GPU else 1536
    left, product = torch.randn(2, side, side, device=DEVICE, dtype=dtype)
    return {
        "bytes_per_second": 2 * source.nbytes / _best_seconds(lambda: target.copy_(source)),
        "flop_per_second": 2 * side**3 / _best_seconds(lambda: torch.mm(left, left, out=product)),
    }


def floor_ms(dtype: torch.dtype, floor: Floor) -> float:
    """The time of the traffic or of the arithmetic at `limits`, whichever is longer."""
    rates = limits(dtype)
    return 1000 * max(floor.moved_bytes / rates["bytes_per_second"], floor.flop / rates["flop_per_second"])

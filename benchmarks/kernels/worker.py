"""Runs one case in a process of its own, so that a contender which crashes it loses only its own result."""

import ctypes
import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks.kernels.measure import ON_GPU, OURS, Case, Contender, Entry, Floor, rounds, summarise

WARM_UP_MEMORY = 0.12  # the share of a GPU that a case may take while others warm up beside it
NOBODY = -1

Results = dict[str, dict[str, Any]]


def _failure(error: Exception) -> dict[str, str]:
    """Why a contender could not run. If it has left the GPU unusable, this raises, and so ends the process."""
    if not isinstance(error, ImportError | MemoryError | torch.OutOfMemoryError):
        traceback.print_exception(error)
    if ON_GPU:
        torch.cuda.synchronize()
    return {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:120]}


class _Race:
    """The contenders of one case. `running` tells the parent process which of them is at work."""

    def __init__(self, makers: dict[str, Callable[[], Contender]], crashed: Results, running: Any) -> None:
        self.makers = makers
        self.crashed = crashed
        self.running = running
        self.entries: dict[str, Entry] = {}
        self.results: Results = {}

    def warm_up(self) -> None:
        """Tries each contender that has not run yet."""
        for name, make in self.makers.items():
            if name not in self.entries and name not in self.crashed:
                self._announce(name)
                try:
                    self.entries[name] = Entry(make())
                except Exception as error:  # a peer may be missing, or too large for the device
                    self.results[name] = _failure(error)
                torch.cuda.empty_cache()

    def run(self) -> Results:
        """Each contender's medians, or why it could not run. They take turns."""
        peaks = self._each(Entry.peak_bytes)
        times = [self._each(Entry.run) for _ in rounds()]
        for name in self.entries:
            self.results[name] = {"peak_mb": peaks[name] / 2**20} | summarise([turn[name] for turn in times])
        return {name: self.crashed.get(name) or self.results[name] for name in self.makers}

    def _each(self, measure: Callable[[Entry], Any]) -> dict[str, Any]:
        figures = {}
        for name, entry in list(self.entries.items()):
            self._announce(name)
            try:
                figures[name] = measure(entry)
            except Exception as error:
                self.results[name] = _failure(error)
                del self.entries[name]
        return figures

    def _announce(self, name: str) -> None:
        self.running.value = list(self.makers).index(name)


def _serve(case: Case, crashed: Results, parent: Connection, running: Any) -> None:
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the other cases have the other cores
    name, floor, makers = case.build()
    parent.send((name, floor, list(makers)))
    race = _Race(makers, crashed, running)
    if ON_GPU:
        torch.cuda.set_per_process_memory_fraction(WARM_UP_MEMORY)
        race.warm_up()
        torch.cuda.set_per_process_memory_fraction(1.0)
    parent.send("warm")
    parent.recv()
    race.warm_up()
    parent.send(race.run())
    os._exit(0)  # an orderly exit takes longer than the race did


class Worker:
    """Starts warming a case up. If a contender takes the process down, it starts again without that one."""

    def __init__(self, case: Case) -> None:
        self.name = case.group
        self.floor = Floor(0, 0)
        self._case = case
        self._contenders: list[str] = []
        self._crashed: Results = {}
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self._running = context.RawValue(ctypes.c_int, NOBODY)
        self._connection, child = context.Pipe()
        self._process = context.Process(target=_serve, args=(self._case, self._crashed, child, self._running))
        self._process.start()
        child.close()

    def _restart(self) -> bool:
        """Blames the contender that was at work. False means that the case itself cannot be built."""
        self._process.join()
        failure = {"failed": f"the process ended with code {self._process.exitcode}"}
        if self._running.value == NOBODY:
            self._crashed[OURS] = failure
            return False
        self._crashed[self._contenders[self._running.value]] = failure
        self._start()
        return True

    def wait_until_warm(self) -> None:
        try:
            self.name, self.floor, self._contenders = self._connection.recv()
            self._connection.recv()
        except (EOFError, ConnectionError):
            if self._restart():
                self.wait_until_warm()

    def race(self) -> Results:
        """Times the contenders, and ends the process."""
        try:
            self._connection.send("go")
            results = self._connection.recv()
        except (EOFError, ConnectionError):
            if not self._restart():
                return self._crashed
            self.wait_until_warm()
            return self.race()
        self._process.join()
        return results

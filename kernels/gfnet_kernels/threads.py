"""Runs a GIL-free Numba kernel on torch's threads.

After each operation, torch's OpenMP workers spin for some milliseconds, and threads of our own would
have to share the cores with them. Numba's `parallel=True` brings a second OpenMP runtime or, where
it finds none, a queue that aborts the process when two Python threads use it at once.
"""

import ctypes
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch

WORK_PER_THREAD = 2048  # less work than this is done sooner than a thread joins in
RANGES_PER_THREAD = 4  # threads take turns, since one may start late or meet rows that miss the cache

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # the runtime that torch itself links


def _on_threads(task: Callable[[Any], None], threads: int) -> None:
    if _openmp is not None:
        _openmp(_Task(task), None, threads, 0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(task, range(threads)))


def run_rows(kernel: Callable[..., None], work: np.ndarray | range, *arguments: Any) -> None:
    """Calls `kernel(first, last, *arguments)` on ranges of rows that cost about the same.

    `work[i]` is the cost of all rows before row `i`, as in the offsets of a CSR matrix. Its unit is
    about a tenth of a microsecond.
    """
    rows = len(work) - 1
    total = int(work[-1])
    threads = min(torch.get_num_threads(), total // WORK_PER_THREAD)
    if threads < 2:
        kernel(0, rows, *arguments)
        return

    turns = math.ceil(total / (8 * threads * WORK_PER_THREAD))
    count = threads * min(RANGES_PER_THREAD, turns)
    if isinstance(work, range):
        cuts = [rows * piece // count for piece in range(count)]
    else:
        even_shares = np.arange(count) * total // count
        cuts = np.searchsorted(work, even_shares.astype(work.dtype)).tolist()
    ranges = iter(list(pairwise(sorted({*cuts, rows}))))
    errors: list[BaseException] = []

    def drain(_: Any) -> None:
        try:
            for first, last in ranges:
                kernel(first, last, *arguments)
        except BaseException as error:  # a C caller would swallow it
            errors.append(error)

    kernel(0, 0, *arguments)  # compiles here, if it must, and not inside the parallel region
    _on_threads(drain, threads)
    if errors:
        raise errors[0]

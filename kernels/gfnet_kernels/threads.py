"""Runs a GIL-free Numba kernel on torch's number of threads.

Numba's own `parallel=True` brings a second OpenMP runtime or, where it finds none, a queue that
aborts the process when two Python threads use it at once.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch

WORK_PER_THREAD = 8192  # less work than this is done sooner than a thread starts


def run_rows(kernel: Callable[..., None], work: np.ndarray, *arguments: Any) -> None:
    """Calls `kernel(first, last, *arguments)` on ranges of rows that cost about the same.

    `work[i]` is the cost of all rows before row `i`, as in the offsets of a CSR matrix.
    """
    threads = max(1, min(torch.get_num_threads(), int(work[-1]) // WORK_PER_THREAD))
    cuts = np.searchsorted(work, np.arange(1, threads) * int(work[-1]) // threads).tolist()
    own, *others = pairwise([0, *cuts, len(work) - 1])
    with ThreadPoolExecutor(threads) as pool:
        jobs = [pool.submit(kernel, *rows, *arguments) for rows in others]
        kernel(*own, *arguments)
        for job in jobs:
            job.result()

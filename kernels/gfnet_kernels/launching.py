"""Starts Triton kernels, with block sizes from the fixed table in `tuning.json`.

A key of the table is "kernel/bytes an element/widest size served". A fixed table keeps results the
same from run to run, which autotuning would not.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

import torch

TABLE_FILE = Path(__file__).with_name("tuning.json")
TABLE: dict[str, dict[str, int]] = json.loads(TABLE_FILE.read_text())


@cache
def _key(name: str, itemsize: int, size: int) -> str:
    prefix = f"{name}/{itemsize}/"
    sizes = sorted(int(key.removeprefix(prefix)) for key in TABLE if key.startswith(prefix))
    return f"{prefix}{next((served for served in sizes if served >= size), sizes[-1])}"


def tuned(kernel: Any, dtype: torch.dtype, size: int) -> dict[str, int]:
    """The table's entry for the narrowest size that holds `size`, or else for the widest."""
    return TABLE[_key(kernel.__name__, dtype.itemsize, size)]


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> Any:
    """Runs on the device of the first argument, and returns the compiled kernel."""
    if not all(grid):
        return None
    with torch.cuda.device_of(arguments[0]):
        return kernel[grid](*arguments, **constants, enable_fp_fusion=True)

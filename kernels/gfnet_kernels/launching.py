"""Starts Triton kernels, with block sizes from the fixed table in `tuning.json`.

A key of the table is "kernel/bytes an element/widest size served", where "kernel.variant" names a
second way to run a kernel. A fixed table keeps results the same from run to run, which autotuning would not.
"""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch

TABLE_FILE = Path(__file__).with_name("tuning.json")
TABLE: dict[str, dict[str, int]] = json.loads(TABLE_FILE.read_text())
ALIGNMENT = 16  # Triton compiles another binary for addresses and integers that this divides

_BINARIES: dict[tuple, tuple[Any, list]] = {}  # each with the values of the arguments that were given by name


@cache
def _key(name: str, itemsize: int, size: int) -> str:
    prefix = f"{name}/{itemsize}/"
    sizes = sorted(int(key.removeprefix(prefix)) for key in TABLE if key.startswith(prefix))
    return f"{prefix}{next((served for served in sizes if served >= size), sizes[-1])}"


def tuned(name: str, dtype: torch.dtype, size: int) -> dict[str, int]:
    """A kernel's entry in the table for the narrowest size that holds `size`, or else for the widest."""
    return TABLE[_key(name, dtype.itemsize, size)]


def count_blocks(size: int, block: int) -> int:
    """How many blocks cover `size`. Triton's own `cdiv` takes microseconds when the host calls it."""
    return (size + block - 1) // block


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> Any:
    """Runs a Triton kernel on the device of its first argument.

    Triton's own dispatch takes longer than a small kernel runs. So only the first launch of each
    specialisation goes through it, and later ones call the binary that it returned.

    Args:
        kernel: a function under `triton.jit`.
        grid: how many programs to start along each axis. An empty grid starts nothing.
        *arguments: the kernel's leading arguments, of which the first is a tensor.
        **constants: the rest by name, and compiler options such as `num_warps`.

    Returns:
        The compiled kernel, or None if nothing was started or Triton only interprets.
    """
    if not all(grid):
        return None
    if not hasattr(kernel, "device_caches"):  # the interpreter's functions have no binaries
        return _through_triton(kernel, grid, arguments, constants)

    device = arguments[0].get_device()
    traits, plain_arguments = _specialisation(kernel, arguments)
    if traits is None or device != torch.cuda.current_device():
        return _through_triton(kernel, grid, arguments, constants)

    key = (kernel.fn, *traits, *constants.items())
    known = _BINARIES.get(key)
    if known is None:
        binary = _through_triton(kernel, grid, arguments, constants)
        remaining = kernel.params[len(arguments) :]
        _BINARIES[key] = binary, [constants.get(parameter.name, parameter.default) for parameter in remaining]
        return binary

    binary, named_arguments = known
    stream = torch._C._cuda_getCurrentRawStream(device)
    binary[(*grid, 1, 1)](*plain_arguments, *named_arguments, stream=stream)
    return binary


def check_both_paths(share_of_tolerance: Callable[[], float]) -> float:
    """Runs a check that passes at 1 or less. On a real GPU a pass is repeated, since later launches skip Triton."""
    share = share_of_tolerance()
    if share <= 1 and _BINARIES:
        return share_of_tolerance()
    return share


def _through_triton(kernel: Any, grid: tuple[int, ...], arguments: tuple, constants: dict[str, Any]) -> Any:
    with torch.cuda.device_of(arguments[0]):
        return kernel[grid](*arguments, **constants, enable_fp_fusion=True)


def _specialisation(kernel: Any, arguments: tuple) -> tuple[list | None, list]:
    """All that Triton may compile into a binary about these arguments, and the arguments with addresses for tensors.

    The former is None if an argument is of a kind that only Triton understands, such as a tuple.
    """
    traits: list = []
    plain_arguments = []
    for position, argument in enumerate(arguments):
        if isinstance(argument, torch.Tensor):
            address = argument.data_ptr()
            traits.append((argument.dtype, argument.get_device(), address % ALIGNMENT == 0))
            plain_arguments.append(address)
            continue
        if argument is None:
            traits.append(None)
        elif kernel.params[position].is_constexpr:
            traits.append(argument)
        elif type(argument) is float:
            traits.append(float)
        elif type(argument) is int and abs(argument) < 2**31:
            traits.append((argument == 1, argument % ALIGNMENT == 0))
        else:
            return None, []
        plain_arguments.append(argument)
    return traits, plain_arguments

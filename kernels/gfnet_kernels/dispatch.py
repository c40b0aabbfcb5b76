"""Checks an operator's arguments and picks its implementation."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import torch

Implementation = Literal["reference", "numba", "triton"]
TUNED = {"numba": "cpu", "triton": "cuda"}  # each operator's module for that implementation
DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
HAS_TRITON = find_spec("triton") is not None


class Choice(NamedTuple):
    name: Implementation
    reason: str


def choose_implementation(device: torch.device, dtype: torch.dtype = torch.float32) -> Choice:
    """The implementation that the operators use unless told otherwise, and the reason for it.

    A tuned path that fails raises; it never falls back.

    Args:
        device: where the tensors are.
        dtype: their type.

    Example:
        >>> choose_implementation(torch.device("cpu")).name
        'numba'
    """
    if dtype == torch.float64:
        return Choice("reference", "the tuned kernels compute in fp32")
    if device.type == "cpu":
        return Choice("numba", "the tensors are on the CPU")
    if device.type != "cuda":
        return Choice("reference", f"there is no tuned kernel for {device.type}")
    if not HAS_TRITON:
        return Choice("reference", "Triton is not installed")
    return Choice("triton", "the tensors are on a CUDA device")


def resolve(asked: str | None, device: torch.device, dtype: torch.dtype) -> str:
    """The implementation that was asked for, if it can run, or else the usual one."""
    if asked is None:
        return choose_implementation(device, dtype).name
    if asked != "reference" and (asked not in TUNED or dtype == torch.float64):
        raise ValueError(f"there is no implementation {asked!r} for {dtype}")
    if asked == "numba" and device.type != "cpu":
        raise ValueError(f"the implementation 'numba' cannot read tensors on {device}")
    return asked


@cache
def tuned_module(operator: str, implementation: str) -> Any:
    """The module that runs an operator's kernels. It is imported on first use, as Triton and Numba are slow to load."""
    return import_module(f"gfnet_kernels.{operator}.{TUNED[implementation]}")


def check_tensor(name: str, tensor: torch.Tensor, shape: tuple, device: torch.device) -> None:
    """Raises unless the tensor is a floating-point one of that shape on that device."""
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.dtype not in DTYPES:
        raise TypeError(f"{name} must be fp16, bf16, fp32 or fp64, not {tensor.dtype}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device}, not on {tensor.device}")

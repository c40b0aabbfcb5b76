"""Picks the implementation of an operator."""

from functools import cache
from importlib.util import find_spec
from typing import Literal, NamedTuple

import torch

Implementation = Literal["reference", "numba", "triton"]


class Choice(NamedTuple):
    name: Implementation
    reason: str


@cache
def choose_implementation(device: torch.device, dtype: torch.dtype = torch.float32) -> Choice:
    """The choice depends on these two alone. A tuned path that fails raises; it never falls back."""
    if dtype == torch.float64:
        return Choice("reference", "the tuned kernels compute in fp32")
    if device.type == "cpu":
        return Choice("numba", "the tensors are on the CPU")
    if device.type != "cuda":
        return Choice("reference", f"there is no tuned kernel for {device.type}")
    if find_spec("triton") is None:
        return Choice("reference", "Triton is not installed")
    return Choice("triton", "the tensors are on a CUDA device")

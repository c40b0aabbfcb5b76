"""Where to compute, and in which arithmetic."""

import os

import torch

from gfnet_kernels.matmul import BEATS_BLAS


def default_device() -> torch.device:
    """This rank's GPU when there is one, else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def arithmetic_on(device: torch.device, precision: str) -> str:
    """`fp32`, `bf16` or `int16`. Under `auto`, bf16 runs only on a matrix unit: emulated, it is slower than fp32."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    if torch.cpu.get_capabilities().get("amx_bf16"):
        return "bf16"
    return "int16" if BEATS_BLAS else "fp32"

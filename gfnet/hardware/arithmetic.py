"""The number format in which the encoders multiply."""

import torch

from gfnet_kernels.matmul import BEATS_BLAS

AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
AMPERE = (8, 0)  # the first compute capability with bf16 and flash attention; AMD's cards report higher ones


def arithmetic_on(device: torch.device, precision: str) -> str:
    """The encoders' number format: `fp32`, `bf16`, `fp16` or `int16`.

    Args:
        device: Where the encoders run.
        precision: One of those formats, or `auto` for the quickest on the device. That is bf16 only with a matrix unit,
            since emulated bf16 is slower than fp32.
    """
    if precision != "auto":
        return precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device) >= AMPERE else "fp16"
    if device.type != "cpu":
        return "fp32"
    if torch.cpu.get_capabilities().get("amx_bf16"):
        return "bf16"
    return "int16" if BEATS_BLAS else "fp32"

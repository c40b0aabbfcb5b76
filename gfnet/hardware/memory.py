"""Turns running out of memory into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gfnet.errors import GfnetError

# cuBLAS, a new CUDA context, Metal and the CPU's allocator raise a bare RuntimeError.
SIGNS = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
USE_THE_CPU = "free the GPU, or choose another device, such as cpu"


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error means that the host or a device ran out of memory."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    if not isinstance(error, RuntimeError):
        return False
    message = str(error)
    return any(sign in message for sign in SIGNS)


@contextmanager
def memory_advice(doing: str, advice: str) -> Iterator[None]:
    """Reports a lack of memory as "out of memory while {doing}; {advice}". The innermost advice is the one given."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise GfnetError(f"out of memory while {doing}; {advice}") from error
        raise

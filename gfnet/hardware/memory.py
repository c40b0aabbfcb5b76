"""Turns running out of memory into advice."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gfnet.errors import GfnetError

# cuBLAS, a new CUDA context, Metal and the CPU's allocator raise a bare RuntimeError.
SIGNS = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
USE_THE_CPU = "free the GPU, or choose another device, such as cpu"


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in SIGNS)


@contextmanager
def memory_advice(doing: str, advice: str) -> Iterator[None]:
    """Reports a lack of memory as "out of memory while {doing}; {advice}". The innermost advice is the one given."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise GfnetError(f"out of memory while {doing}; {advice}") from error
        raise

"""Dropout inside a Triton kernel, from one random integer for each row and one for each column.

An element's fate is a hash of the two. It costs three instructions, and the backward pass repeats it, so no mask is
stored. The integers come from torch's generator, which leaves the kernels, and a CUDA graph of them, without state.
"""

import triton
import triton.language as tl

MULTIPLIER = tl.constexpr(0x735A2D97)


@triton.jit
def drop(values: tl.tensor, row_draws: tl.tensor, column_draws: tl.tensor, THRESHOLD: tl.constexpr) -> tl.tensor:
    """Zeroes the elements of [rows, columns] whose hash, a wrapping int32, is below the threshold."""
    hashes = (row_draws[:, None] ^ column_draws[None, :]) * MULTIPLIER
    return tl.where(hashes >= THRESHOLD, values, 0.0)

"""Small matrix products inside Numba kernels, so that what follows them finds its input in the cache.

A matrix is a tuple of its address and its strides, in floats. The columns of a result come in
panels of `PANEL`, so their number must be a multiple of that.
"""

from typing import Any

import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from torch import Tensor

from gfnet_kernels.simd import FLOAT, instruction, multiply_add, pointer, splat

_CAPABILITY = torch.backends.cpu.get_cpu_capability()
BEATS_BLAS = _CAPABILITY in ("AVX2", "AVX512")  # elsewhere BLAS may have a matrix unit that Numba cannot reach
PANEL = 32 if _CAPABILITY == "AVX512" else 16  # two registers; with six rows, twelve hold the sums


@instruction
def _tile(
    typing: Any, result: Any, initial: Any, left: Any, right: Any, row: Any, column: Any, depth: Any, rows: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, initial, left, right = (cgutils.unpack_tuple(builder, matrix) for matrix in values[:4])
        first, column, depth = values[4:7]
        tile_rows = [builder.add(first, first.type(number)) for number in range(rows.literal_value)]

        def panel(matrix: list, row: Any) -> Any:
            return pointer(builder, matrix[0], builder.add(builder.mul(row, matrix[1]), column), PANEL)

        sums = [cgutils.alloca_once_value(builder, builder.load(panel(initial, row), align=4)) for row in tile_rows]
        with cgutils.for_range(builder, depth) as loop:
            place = builder.add(builder.mul(loop.index, right[1]), builder.mul(column, right[2]))
            terms = builder.load(pointer(builder, right[0], place, PANEL), align=4)
            for row, total in zip(tile_rows, sums, strict=True):
                place = builder.add(builder.mul(row, left[1]), builder.mul(loop.index, left[2]))
                scale = builder.load(builder.gep(builder.inttoptr(left[0], ir.PointerType(FLOAT)), [place]))
                builder.store(multiply_add(builder, splat(builder, scale, PANEL), terms, builder.load(total)), total)
        for row, total in zip(tile_rows, sums, strict=True):
            builder.store(builder.load(total), panel(result, row), align=4)

    return types.void(result, initial, left, right, types.intp, types.intp, types.intp, rows), emit


@numba.njit(nogil=True)
def product(result: tuple, initial: tuple, left: tuple, right: tuple, rows: int, columns: int, depth: int) -> None:
    """`result = initial + left @ right`.

    `result` and `initial` have a row stride, which may be zero for `initial`. `left` has a row and a
    column stride. `right` has a row stride, and the stride from panel to panel over `PANEL`.
    """
    for row in range(0, rows - 5, 6):
        for column in range(0, columns, PANEL):
            _tile(result, initial, left, right, row, column, depth, 6)
    for column in range(0, columns if rows % 6 else 0, PANEL):
        for row in range(rows - rows % 6, rows - 1, 2):
            _tile(result, initial, left, right, row, column, depth, 2)
        if rows % 2:
            _tile(result, initial, left, right, rows - 1, column, depth, 1)


def in_panels(matrix: Tensor) -> Tensor:
    """[..., depth, columns] with each panel in one piece: a `right` whose strides are `PANEL` and the depth."""
    return matrix.unflatten(-1, (-1, PANEL)).transpose(-3, -2).contiguous()

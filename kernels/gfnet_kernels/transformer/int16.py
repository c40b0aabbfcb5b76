"""Matrix products in 16-bit integers, of which x86 multiplies twice as many in a cycle as of floats.

Each row of the left matrix and each column of the right is scaled to a length of `LENGTH` and
rounded. By Cauchy–Schwarz no sum can then overflow 32 bits, and a row's result depends on no other
row. The relative error is about 1.3e-5 × √depth, a tenth of bf16's at a depth of 384.

Neighbours along the depth share a 32-bit word, a pair. A quantised matrix is a tuple of its pairs'
address, its scales' address, and the strides from one row to the next and from one pair to the next.
Its rows come in groups of `PANEL` that lie together, either row by row or pair by pair.
"""

import math
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gfnet_kernels import simd
from gfnet_kernels.matmul import PANEL
from gfnet_kernels.simd import FLOAT, INT, ROUNDER, full, instruction, load, multiply_add, pointer, splat, store

LENGTH = 32_700.0
TINY = 1e-30  # added to a sum of squares, so that a row of zeros has a scale
ROWS = PANEL // 4  # of a tile
BAND = 8  # pairs that are packed together, so that reads and writes both stay on few pages
SHORT = ir.IntType(16)


def _lanes(*numbers: int) -> Any:
    return ir.VectorType(INT, len(numbers))(list(numbers))


def _rounded(builder: Any, vector: Any) -> Any:
    lanes = vector.type.count
    bits = builder.bitcast(builder.fadd(vector, vector.type([ROUNDER] * lanes)), ir.VectorType(INT, lanes))
    return builder.trunc(bits, ir.VectorType(SHORT, lanes))


@instruction
def _store_pairs(typing: Any, address: Any, index: Any, a: Any, b: Any, interleaved: Any) -> Any:
    """Rounds two vectors and stores them, one after the other or lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        order = [lane // 2 + lane % 2 * PANEL if interleaved.literal_value else lane for lane in range(2 * PANEL)]
        shorts = builder.shuffle_vector(*(_rounded(builder, vector) for vector in values[2:4]), _lanes(*order))
        words = builder.bitcast(shorts, ir.VectorType(FLOAT, PANEL))
        builder.store(words, pointer(builder, values[0], values[1], PANEL), align=4)

    return types.void(types.intp, types.intp, a, b, interleaved), emit


def _pair_products(builder: Any, a: Any, b: Any) -> Any:
    """Written so that LLVM finds `pmaddwd`, or VNNI's `vpdpwssd`, in it."""
    lanes = a.type.count
    wide = (builder.bitcast(x, ir.VectorType(SHORT, 2 * lanes)) for x in (a, b))
    products = builder.mul(*(builder.sext(x, ir.VectorType(INT, 2 * lanes)) for x in wide))
    return builder.add(*(builder.shuffle_vector(products, products, _lanes(*range(k, 2 * lanes, 2))) for k in (0, 1)))


@instruction
def _tile(typing: Any, result: Any, left: Any, right: Any, ahead: Any, bias: Any, pairs: Any, rows: Any) -> Any:
    """`ROWS` × `PANEL` results, of which the first `rows` rows are stored. Meanwhile it prefetches from `ahead`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, left, right, ahead = (cgutils.unpack_tuple(builder, matrix) for matrix in values[:4])
        bias, pairs, rows = values[4:]
        number = pairs.type
        half = PANEL // 2

        def read(address: Any, index: Any, lanes: int, further: int = 0) -> Any:
            return builder.load(pointer(builder, address, index, lanes, further), align=4)

        zero = ir.VectorType(INT, half)(None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(2)] for _ in range(ROWS)]
        with cgutils.for_range(builder, pairs) as loop:  # unrolled, it spills registers
            simd.emit_prefetch(builder, pointer(builder, ahead[0], builder.mul(loop.index, ahead[1]), 1))
            terms = [read(right[0], builder.mul(loop.index, number(PANEL)), half, half * k) for k in range(2)]
            for row, totals in enumerate(sums):
                place = builder.add(builder.mul(number(row), left[2]), builder.mul(loop.index, left[3]))
                both = splat(builder, builder.bitcast(read(left[0], place, 1), INT), half)
                for total, term in zip(totals, terms, strict=True):
                    builder.store(builder.add(builder.load(total), _pair_products(builder, both, term)), total)
        for row, totals in enumerate(sums):
            with builder.if_then(builder.icmp_signed("<", number(row), rows), likely=True):
                scale = splat(builder, builder.bitcast(read(left[1], number(row), 1), FLOAT), half)
                for k, total in enumerate(totals):
                    scales = builder.fmul(scale, read(right[1], number(half * k), half))
                    floats = builder.sitofp(builder.load(total), scales.type)
                    place = pointer(builder, result[0], builder.mul(number(row), result[1]), half, half * k)
                    builder.store(multiply_add(builder, floats, scales, read(bias, number(half * k), half)), place, 4)

    return types.void(result, left, right, ahead, *[types.intp] * 3), emit


@numba.njit(nogil=True)
def product(result: int, left: tuple, right: tuple, bias: int, rows: int, columns: int, pairs: int) -> None:
    """`result = left @ right + bias`. The columns of `right` are its rows, and lie pair by pair."""
    share = -(-PANEL * ROWS // max(rows, ROWS))  # of the next panel's lanes, which each tile fetches
    for column in range(0, columns, PANEL):
        panel = right[0] + 4 * column * pairs, right[1] + 4 * column
        for row in range(0, rows, ROWS):
            within = row % PANEL
            tile_rows = left[0] + 4 * ((row - within) * pairs + within * left[2]), left[1] + 4 * row, left[2], left[3]
            ahead = panel[0] + 4 * pairs * (PANEL + row // ROWS * share), share
            _tile(
                (result + 4 * (row * columns + column), columns),
                tile_rows,
                panel,
                ahead,
                bias + 4 * column,
                pairs,
                rows - row,
            )


@numba.njit(nogil=True)
def quantise_rows(source: int, rows: int, depth: int, words: int, scales: int) -> tuple[int, int, int, int]:
    """From [rows, depth] to rows that lie row by row. The depth is a multiple of 2 × `PANEL`."""
    for row in range(rows):
        row_address = source + 4 * row * depth
        even = full(0, PANEL)
        odd = full(0, PANEL)
        for c in range(0, depth, 2 * PANEL):
            a = load(row_address, c, PANEL)
            b = load(row_address, c + PANEL, PANEL)
            even = even + a * a
            odd = odd + b * b
        step = math.sqrt(simd.sum_lanes(even + odd) + TINY) / LENGTH
        store(scales, row, full(step, 1))
        factor = full(1 / step, PANEL)
        for c in range(0, depth, 2 * PANEL):
            a = load(row_address, c, PANEL)
            b = load(row_address, c + PANEL, PANEL)
            _store_pairs(words, (row * depth + c) // 2, a * factor, b * factor, 0)
    return words, scales, depth // 2, 1


@numba.njit(nogil=True)
def quantise_columns(source: int, shape: tuple, first: int, last: int, pairs: int, words: int, scales: int) -> None:
    """From columns `first` to `last` of [depth, columns] to rows that lie pair by pair, padded with zeros."""
    depth, columns = shape
    for c in range(first, last, PANEL):
        store(scales, c, full(TINY, PANEL))
    for row in range(depth):
        for c in range(first, last, PANEL):
            a = load(source, row * columns + c, PANEL)
            store(scales, c, load(scales, c, PANEL) + a * a)
    for c in range(first, last, PANEL):
        store(scales, c, LENGTH / simd.sqrt(load(scales, c, PANEL)))
    for band in range(0, pairs, BAND):
        for c in range(first, last, PANEL):
            factor = load(scales, c, PANEL)
            zero = full(0, PANEL)
            for pair in range(band, min(pairs, band + BAND)):
                a = load(source, 2 * pair * columns + c, PANEL) if 2 * pair < depth else zero
                b = load(source, (2 * pair + 1) * columns + c, PANEL) if 2 * pair + 1 < depth else zero
                _store_pairs(words, c * pairs + pair * PANEL, a * factor, b * factor, 1)
    for c in range(first, last, PANEL):
        store(scales, c, 1 / load(scales, c, PANEL))

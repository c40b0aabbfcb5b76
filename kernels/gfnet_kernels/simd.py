"""Vectors of fp32 for Numba kernels.

Numba cannot vectorise `exp`, and its loops over a few dozen features spend more on set-up than on
arithmetic. These are LLVM's portable vectors, which it maps to the registers of any CPU. A number
mixes with a vector by broadcasting. Memory is named by a tensor's `data_ptr()` and a count of
floats, unchecked, and a number of lanes must be a compile-time constant.
"""

import math
import operator
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gfnet_kernels.compiling import compiled

FLOAT = ir.FloatType()
INT = ir.IntType(32)
FUSED = ("contract",)  # NaN and infinity keep their meaning
PIECE = 16  # floats in a cache line, and in the widest register
PREFETCHED = 1024  # floats; further into a row, the hardware's own prefetcher has caught up
EXP_RANGE = 80.0  # e^-80 counts as zero, which keeps slow subnormal numbers away
ROUNDER = 1.5 * 2**23  # adding this rounds to an integer, and leaves it in the low bits
LN2_HIGH = 355 / 512  # few enough bits that its multiples are exact

# Numba's cache notices a change only to a kernel's own file, and not to one that it calls.
_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def kernel(*constants: object) -> Callable[[Callable], Any]:
    """Gives each closure over `constants` a cache file of its own, so that processes cannot mix two up."""

    def compile_closure(function: Callable) -> Any:
        function.__qualname__ = "_".join(map(str, (function.__name__, *constants, _STAMP)))
        return compiled(nogil=True, error_model="numpy")(function)

    return compile_closure


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.lanes))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, lanes)(None))


def _lanewise(key: Callable, emit: Callable, arity: int = 2) -> Any:
    """Makes `key` callable in kernels, as `emit(builder, *vectors)`."""

    def first_vector(a: Any, b: Any = None, c: Any = None) -> Vector | None:
        return next((kind for kind in (a, b, c) if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.return_type.lanes
        vectors = [
            x if isinstance(kind, Vector) else splat(builder, context.cast(builder, x, kind, types.float32), lanes)
            for x, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    type_callable(key)(lambda context: first_vector)
    lower_builtin(key, Vector, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(key, types.Number, Vector)(lower)
    return key


def _function(arity: int) -> Callable[[Callable], Any]:
    return lambda emit: _lanewise(emit, emit, arity)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _key in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _lanewise(_key, lambda builder, a, b, name=_instruction: getattr(builder, name)(a, b, flags=FUSED))


def _like(vector: Any, number: float) -> Any:
    return vector.type([number] * vector.type.count)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=FUSED), c, flags=FUSED)


@_function(2)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_function(3)
def where_positive(builder: Any, x: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, _like(x, 0)), then, otherwise)


@_function(1)
def sqrt(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(x.type, [x.type])
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{x.type.count}f32"), [x])


def _exp_parts(builder: Any, x: Any) -> tuple[Any, Any]:
    """2^n and e^r − 1, where x = n·ln 2 + r."""
    low = _like(x, -EXP_RANGE)
    high = _like(x, EXP_RANGE)
    below = builder.fcmp_ordered("<", x, low)
    x = builder.select(below, low, builder.select(builder.fcmp_ordered(">", x, high), high, x))
    rounded = multiply_add(builder, x, _like(x, 1 / math.log(2)), _like(x, ROUNDER))
    n = builder.fsub(rounded, _like(x, ROUNDER))
    r = multiply_add(builder, n, _like(x, LN2_HIGH - math.log(2)), multiply_add(builder, n, _like(x, -LN2_HIGH), x))
    series = _like(x, 1 / math.factorial(7))
    for degree in range(6, 0, -1):
        series = multiply_add(builder, series, r, _like(x, 1 / math.factorial(degree)))
    bits = builder.bitcast(rounded, ir.VectorType(INT, x.type.count))
    power = builder.bitcast(builder.shl(builder.add(bits, _like(bits, 127)), _like(bits, 23)), x.type)
    return builder.select(below, _like(x, 0), power), builder.fmul(series, r)


@_function(1)
def exp(builder: Any, x: Any) -> Any:
    """Saturates past ±`EXP_RANGE`."""
    power, rest = _exp_parts(builder, x)
    return multiply_add(builder, power, rest, power)


@_function(1)
def sigmoid(builder: Any, x: Any) -> Any:
    return builder.fdiv(_like(x, 1), builder.fadd(exp(builder, builder.fneg(x)), _like(x, 1)))


@_function(1)
def tanh(builder: Any, x: Any) -> Any:
    power, rest = _exp_parts(builder, builder.fadd(x, x))
    less_one = multiply_add(builder, power, rest, builder.fsub(power, _like(x, 1)))  # keeps its digits near zero
    return builder.fdiv(less_one, builder.fadd(less_one, _like(x, 2)))


def pointer(builder: Any, address: Any, index: Any, lanes: int, further: int = 0) -> Any:
    floats = builder.inttoptr(address, FLOAT.as_pointer())
    element = builder.gep(floats, [builder.add(index, index.type(further))])
    return builder.bitcast(element, ir.VectorType(FLOAT, lanes).as_pointer())


def _pieces(width: int) -> Iterator[tuple[int, int]]:
    return ((first, min(PIECE, width - first)) for first in range(0, width, PIECE))


instruction = intrinsic(prefer_literal=True)
_PLACE = (types.intp, types.intp)  # an address, and floats from there


@instruction
def full(typing: Any, number: Any, lanes: Any) -> Any:
    """A vector with `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return splat(builder, values[0], lanes.literal_value)

    return Vector(lanes.literal_value)(types.float32, lanes), emit


@instruction
def with_lane(typing: Any, vector: Any, lane: Any, number: Any) -> Any:
    """The vector with one lane replaced."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1])

    return vector(vector, types.intp, types.float32), emit


def _sum_lanes(builder: Any, vector: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.v{vector.type.count}f32"
    function = get_or_insert_function(builder.module, ir.FunctionType(FLOAT, [FLOAT, vector.type]), name)
    return builder.call(function, [FLOAT(-0.0), vector], fastmath=("reassoc",))


@instruction
def sum_lanes(typing: Any, vector: Any) -> Any:
    return types.float32(vector), lambda context, builder, signature, values: _sum_lanes(builder, values[0])


@instruction
def load(typing: Any, address: Any, index: Any, lanes: Any) -> Any:
    """The `lanes` floats that start `index` floats after `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(pointer(builder, values[0], values[1], lanes.literal_value), align=4)

    return Vector(lanes.literal_value)(*_PLACE, lanes), emit


@instruction
def store(typing: Any, address: Any, index: Any, vector: Any) -> Any:
    """Writes a vector `index` floats after `address`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], pointer(builder, values[0], values[1], vector.lanes), align=4)

    return types.void(*_PLACE, vector), emit


@instruction
def clear(typing: Any, address: Any, index: Any, width: Any) -> Any:
    """Writes `width` zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for first, lanes in _pieces(width.literal_value):
            place = pointer(builder, values[0], values[1], lanes, first)
            builder.store(ir.VectorType(FLOAT, lanes)(None), place, align=4)

    return types.void(*_PLACE, width), emit


def emit_prefetch(builder: Any, place: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [place.type, INT, INT, INT])
    for_reading_data_soon = INT(0), INT(3), INT(1)
    builder.call(get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [place, *for_reading_data_soon])


@numba.njit(nogil=True)
def keep(array: Any) -> None:
    """Numba frees an array after its last use by name, although its address may still be in use."""


@instruction
def prefetch(typing: Any, address: Any, index: Any, width: Any) -> Any:
    """Asks the cache for `width` floats that will be read soon."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for first, _ in _pieces(min(width.literal_value, PREFETCHED)):
            emit_prefetch(builder, pointer(builder, values[0], values[1], 1, first))

    return types.void(*_PLACE, width), emit


@instruction
def add_scaled(typing: Any, to: Any, at: Any, scales: Any, address: Any, index: Any, width: Any) -> Any:
    """Adds one [lanes, width] matrix to another, each row times its lane of `scales`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for row in range(scales.lanes):
            scale = builder.extract_element(values[2], INT(row))
            for first, lanes in _pieces(width.literal_value):
                further = row * width.literal_value + first
                sums = pointer(builder, values[0], values[1], lanes, further)
                terms = pointer(builder, values[3], values[4], lanes, further)
                term = builder.load(terms, align=4)
                before = builder.load(sums, align=4)
                builder.store(multiply_add(builder, splat(builder, scale, lanes), term, before), sums, align=4)

    return types.void(*_PLACE, scales, *_PLACE, width), emit


@instruction
def row_dots(typing: Any, left: Any, at: Any, right: Any, index: Any, rows: Any, width: Any) -> Any:
    """The dot products of two [rows, width] matrices, a lane a row."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dots = ir.VectorType(FLOAT, rows.literal_value)(None)
        for row in range(rows.literal_value):
            sums: dict[int, Any] = {}  # by lanes: whole pieces, and a shorter last one
            for first, lanes in _pieces(width.literal_value):
                further = row * width.literal_value + first
                a = builder.load(pointer(builder, values[0], values[1], lanes, further), align=4)
                b = builder.load(pointer(builder, values[2], values[3], lanes, further), align=4)
                sums[lanes] = multiply_add(builder, a, b, sums.get(lanes, _like(a, -0.0)))
            parts = [_sum_lanes(builder, vector) for vector in sums.values()]
            dots = builder.insert_element(dots, builder.fadd(*parts) if len(parts) > 1 else parts[0], INT(row))
        return dots

    return Vector(rows.literal_value)(*_PLACE, *_PLACE, rows, width), emit

"""The cell and the scan in Numba with their products inside, on blocks of rows that stay in the cache.

Tensors are contiguous and passed by address, and weights lie `in_panels`. Threads take `parts`:
ranges of rows or of sequences, each with its own scratch space.
"""

import numba
import numpy as np

from gfnet_kernels import simd
from gfnet_kernels.matmul import PANEL, product
from gfnet_kernels.simd import load, store
from gfnet_kernels.swiglu_gru.numba_gates import gate, gate_backward

BLOCK = 96  # rows
SLACK = 16  # floats after a row of scratch, so that a column does not fall into one set of the cache


@numba.njit(inline="always")
def _widths(form: tuple) -> tuple[int, int]:
    """The width of the state, and that of its products for all gates."""
    width, swiglu, _ = form
    return width, width * (4 if swiglu else 3)


@numba.njit(inline="always")
def _rows(address: int, first: int, stride: int, column: int) -> tuple[int, int]:
    """The matrix that starts at a row and a column of another."""
    return address + 4 * (first * stride + column), stride


@numba.njit(nogil=True)
def _add(result: tuple, left: tuple, right: tuple, rows: int, width: int) -> None:
    """A stride of zero repeats a row, or in `result` and `left` sums over the rows."""
    for row in range(rows):
        for c in range(0, width, PANEL):
            total = load(left[0], row * left[1] + c, PANEL) + load(right[0], row * right[1] + c, PANEL)
            store(result[0], row * result[1] + c, total)


@numba.njit(nogil=True)
def _linear(result: tuple, initial: tuple, inputs: tuple, weight: int, rows: int, columns: int, depth: int) -> None:
    product(result, initial, (inputs[0], inputs[1], 1), (weight, PANEL, depth), rows, columns, depth)


@numba.njit(nogil=True)
def _add_weight_gradients(d_weight: int, d_product: tuple, inputs: tuple, rows: int, outputs: int, width: int) -> None:
    """Adds to the gradient of a weight [outputs, width], and to that of its bias, which follows it."""
    sums = (d_weight, width)
    bias = (d_weight + 4 * outputs * width, 0)
    product(sums, sums, (d_product[0], 1, d_product[1]), (inputs[0], inputs[1], 1), outputs, width, rows)
    _add(bias, bias, d_product, rows, outputs)


@simd.kernel(PANEL)
def cell(first: int, last: int, form: tuple, X: int, step: tuple, results: tuple) -> None:
    W, GW = _widths(form)
    xs, hs, weight_ih, weight_hh, bias_ih, bias_hh = step
    for row in range(first, last, BLOCK):
        rows = min(BLOCK, last - row)
        h = _rows(hs, row, W, 0)
        a = _rows(results[1], row, GW, 0)
        b = _rows(results[2], row, GW, 0)
        _linear(a, (bias_ih, 0), _rows(xs, row, X, 0), weight_ih, rows, GW, X)
        _linear(b, (bias_hh, 0), h, weight_hh, rows, GW, W)
        gate(0, rows, form, a, b, h, _rows(results[0], row, W, 0))


@simd.kernel(PANEL)
def cell_backward(first: int, last: int, form: tuple, parts: np.ndarray, X: int, read: tuple, results: tuple) -> None:
    """Each part sums its own d_weight_ih, d_bias_ih, d_weight_hh and d_bias_hh, end to end."""
    W, GW = _widths(form)
    xs, hs, weight_ih, weight_hh, products_x, products_h, upstream, zeros = read
    d_xs, d_hs, sums, scratch = results
    for part in range(first, last):
        part_sums = sums + 4 * part * GW * (X + W + 2)
        d_a = _rows(scratch, part * BLOCK, 2 * GW + SLACK, 0)
        d_b = _rows(scratch, part * BLOCK, 2 * GW + SLACK, GW)
        for row in range(parts[part], parts[part + 1], BLOCK):
            rows = min(BLOCK, parts[part + 1] - row)
            h = _rows(hs, row, W, 0)
            d_h = _rows(d_hs, row, W, 0)
            a = _rows(products_x, row, GW, 0)
            b = _rows(products_h, row, GW, 0)
            d_state = _rows(upstream, row, W, 0)
            gate_backward(0, rows, form, a, b, h, d_state, d_a, d_b, d_h)
            _linear(_rows(d_xs, row, X, 0), (zeros, 0), d_a, weight_ih, rows, X, GW)
            _add_weight_gradients(part_sums, d_a, _rows(xs, row, X, 0), rows, GW, X)
            _linear(d_h, d_h, d_b, weight_hh, rows, W, GW)
            _add_weight_gradients(part_sums + 4 * GW * (X + 1), d_b, h, rows, GW, W)


@simd.kernel(PANEL)
def scan(
    first: int, last: int, form: tuple, parts: np.ndarray, offsets: np.ndarray, shape: tuple, addresses: tuple
) -> None:
    """A row of `parts` is a direction, and its first and its end sequence."""
    W, GW = _widths(form)
    directions, count = shape
    steps = len(offsets) - 1
    products_x, weight_hh, bias_hh, states, final, previous, products_h, zeros = addresses
    for direction, begin, end in parts[first:last]:
        h = _rows(final, direction * count + begin, W, 0)
        bias = (bias_hh + 4 * direction * GW, 0)
        for step in range(steps):
            time = steps - 1 - step if direction == 1 else step
            row = offsets[time] + begin
            rows = min(end - begin, offsets[time + 1] - row)
            if rows > 0:
                a = _rows(products_x, row, directions * GW, direction * GW)
                b = _rows(products_h, row, directions * GW, direction * GW)
                before = _rows(previous, row, directions * W, direction * W)
                _add(before, h, (zeros, 0), rows, W)
                _linear(b, bias, h, weight_hh + 4 * direction * GW * W, rows, GW, W)
                gate(0, rows, form, a, b, before, h)
                _add(_rows(states, row, directions * W, direction * W), h, (zeros, 0), rows, W)


@simd.kernel(PANEL)
def scan_backward(
    first: int, last: int, form: tuple, parts: np.ndarray, offsets: np.ndarray, shape: tuple, addresses: tuple
) -> None:
    W, GW = _widths(form)
    directions, count = shape
    steps = len(offsets) - 1
    products_x, weight_hh, previous, products_h, d_states, d_products_x, d_products_h, d_start, scratch = addresses
    for direction, begin, end in parts[first:last]:
        d_h = _rows(d_start, direction * count + begin, W, 0)
        d_state = _rows(scratch, direction * count + begin, W, 0)
        for step in range(steps):
            time = step if direction == 1 else steps - 1 - step
            row = offsets[time] + begin
            rows = min(end - begin, offsets[time + 1] - row)
            if rows > 0:
                a = _rows(products_x, row, directions * GW, direction * GW)
                b = _rows(products_h, row, directions * GW, direction * GW)
                d_a = _rows(d_products_x, row, directions * GW, direction * GW)
                d_b = _rows(d_products_h, row, directions * GW, direction * GW)
                h = _rows(previous, row, directions * W, direction * W)
                _add(d_state, d_h, _rows(d_states, row, directions * W, direction * W), rows, W)
                gate_backward(0, rows, form, a, b, h, d_state, d_a, d_b, d_h)
                _linear(d_h, d_h, d_b, weight_hh + 4 * direction * GW * W, rows, W, GW)

"""The gates of the SwiGLU-GRU in Numba, on a range of rows.

A matrix is its address and its row stride, and `form` is the width, whether the candidate is a
SwiGLU, and whether it is bounded. A width that `LANES` does not divide ends with lanes that overlap
the ones before, so no result may share memory with an input.
"""

from typing import Any

import numba

from gfnet_kernels import simd
from gfnet_kernels.simd import load, sigmoid, store, tanh

LANES = 2 * simd.PIECE  # and the least width

_helper = numba.njit(forceinline=True)


@_helper
def _read(matrix: tuple, row: int, column: int) -> Any:
    return load(matrix[0], row * matrix[1] + column, LANES)


@_helper
def _write(matrix: tuple, row: int, column: int, vector: Any) -> None:
    store(matrix[0], row * matrix[1] + column, vector)


@_helper
def _gates(form: tuple, a: tuple, b: tuple, row: int, c: int) -> tuple:
    """r, z, p, q, σ(p) and the candidate n, for the lanes from column `c`."""
    W, swiglu, bounded = form
    r = sigmoid(_read(a, row, c) + _read(b, row, c))
    z = sigmoid(_read(a, row, c + W) + _read(b, row, c + W))
    p = _read(a, row, c + 2 * W) + r * _read(b, row, c + 2 * W)
    q = sigmoid_p = n = p  # without a SwiGLU the first two are never read
    if swiglu:
        q = _read(a, row, c + 3 * W) + r * _read(b, row, c + 3 * W)
        sigmoid_p = sigmoid(p)
        n = p * sigmoid_p * q
    if bounded:
        n = tanh(n)
    return r, z, p, q, sigmoid_p, n


@simd.kernel()
def gate(first: int, last: int, form: tuple, a: tuple, b: tuple, h: tuple, state: tuple) -> None:
    for row in range(first, last):
        for piece in range(0, form[0], LANES):
            c = min(piece, form[0] - LANES)
            _, z, _, _, _, n = _gates(form, a, b, row, c)
            _write(state, row, c, n + z * (_read(h, row, c) - n))


@simd.kernel()
def gate_backward(
    first: int,
    last: int,
    form: tuple,
    a: tuple,
    b: tuple,
    h: tuple,
    upstream: tuple,
    d_a: tuple,
    d_b: tuple,
    d_h: tuple,
) -> None:
    W, swiglu, bounded = form
    for row in range(first, last):
        for piece in range(0, W, LANES):
            c = min(piece, W - LANES)
            r, z, p, q, sigmoid_p, n = _gates(form, a, b, row, c)
            d_state = _read(upstream, row, c)
            d_z = d_state * (1 - z) * z * (_read(h, row, c) - n)
            d_n = d_state * (1 - z) * (1 - n * n) if bounded else d_state * (1 - z)
            d_p = d_n * q * sigmoid_p * (1 + p * (1 - sigmoid_p)) if swiglu else d_n
            d_r = d_p * _read(b, row, c + 2 * W)
            if swiglu:
                d_q = d_n * p * sigmoid_p
                d_r += d_q * _read(b, row, c + 3 * W)
                _write(d_a, row, c + 3 * W, d_q)
                _write(d_b, row, c + 3 * W, d_q * r)
            for d_product in (d_a, d_b):
                _write(d_product, row, c, d_r * r * (1 - r))
                _write(d_product, row, c + W, d_z)
            _write(d_a, row, c + 2 * W, d_p)
            _write(d_b, row, c + 2 * W, d_p * r)
            _write(d_h, row, c, d_state * z)

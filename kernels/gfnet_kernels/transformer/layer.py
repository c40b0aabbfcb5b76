"""A frozen BERT layer: weights packed once, and all that follows attention fused on blocks of rows."""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gfnet_kernels import simd
from gfnet_kernels.matmul import PANEL
from gfnet_kernels.memory import addresses_of
from gfnet_kernels.simd import full, load, maximum, store
from gfnet_kernels.threads import run_rows
from gfnet_kernels.transformer.attention import Sequences, attend_joined
from gfnet_kernels.transformer.int16 import ROWS
from gfnet_kernels.transformer.linear import BLOCK, MULTIPLE, multiply, multiply_block, pack_rows, work

Affine = tuple[Tensor, Tensor]  # a weight and a bias
LANES = 2 * PANEL  # of the GELU, whose chain of products is long
REACH = 4.5  # further out, the normal distribution function is within 4e-6 of 0 or 1


def _erf_series() -> tuple[np.float32, ...]:
    """(Φ(x) − 1/2) / x as a polynomial in 2x² / REACH² − 1, highest power first. GELU is then within 3e-5."""

    def exact(points: np.ndarray) -> Any:
        return [math.erf(x / math.sqrt(2)) / (2 * x) for x in REACH * np.sqrt((points + 1) / 2)]

    series = np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(exact, 11))
    return tuple(np.float32(term) for term in series[::-1])


SERIES = _erf_series()


@numba.njit(nogil=True)
def _gelu(values: int, count: int) -> None:
    for c in range(0, count, LANES):
        x = maximum(full(-REACH, LANES), load(values, c, LANES))
        near = simd.where_positive(x - REACH, REACH, x)
        point = near * near * (2 / REACH**2) - 1
        total = full(SERIES[0], LANES)
        for term in SERIES[1:]:
            total = total * point + term
        store(values, c, x * (near * total + 0.5))


@numba.njit(nogil=True)
def _add_and_normalise(states: int, changes: int, rows: int, width: int, norm: tuple, epsilon: float) -> None:
    for start in range(0, rows * width, width):
        sums = full(0, PANEL)
        squares = full(0, PANEL)
        for c in range(start, start + width, PANEL):
            x = load(states, c, PANEL) + load(changes, c, PANEL)
            store(states, c, x)
            sums += x
        mean = simd.sum_lanes(sums) / width
        for c in range(start, start + width, PANEL):
            x = load(states, c, PANEL) - mean
            squares += x * x
        factor = 1 / math.sqrt(simd.sum_lanes(squares) / width + epsilon)
        for c in range(0, width, PANEL):
            x = (load(states, start + c, PANEL) - mean) * factor
            store(states, start + c, x * load(norm[0], c, PANEL) + load(norm[1], c, PANEL))


@simd.kernel(PANEL)
def _finish(first: int, last: int, shape: tuple, read: tuple, weights: tuple, biases: tuple, epsilon: float) -> None:
    total, W, F = shape
    states, attended = read
    floats = np.empty(BLOCK * (W + F), np.float32)
    words = np.empty(BLOCK * (max(W, F) // 2 + 1), np.float32)
    changes = np.int64(floats.ctypes.data)
    end = min(total, last * ROWS)
    inner = changes + 4 * BLOCK * W
    for row in range(first * ROWS, end, BLOCK):
        rows = min(BLOCK, end - row)
        block = states + 4 * row * W
        multiply_block(changes, attended + 4 * row * W, weights[0], biases[0], (rows, W, W), words)
        _add_and_normalise(block, changes, rows, W, biases[3:5], epsilon)
        multiply_block(inner, block, weights[1], biases[1], (rows, W, F), words)
        _gelu(inner, rows * F)
        multiply_block(changes, inner, weights[2], biases[2], (rows, F, W), words)
        _add_and_normalise(block, changes, rows, W, biases[5:7], epsilon)
    simd.keep(floats)


def fits(width: int, inner: int, heads: int) -> bool:
    return width % MULTIPLE == inner % MULTIPLE == width % (heads * PANEL) == 0


class FrozenLayer:
    """Post-norm, with the exact GELU. A token's result depends on its own sequence alone, to the bit."""

    def __init__(self, linears: Sequence[Affine], norms: Sequence[Affine], epsilon: float) -> None:
        """The linear layers are query, key, value, the attention's output, and the two of the feed-forward."""
        weights, biases = zip(*linears, strict=True)
        self.inner, self.width = weights[4].shape
        square = (self.width, self.width)
        wide = (self.inner, self.width)
        self.vectors = [x.detach().float().contiguous() for x in (*biases[3:], *norms[0], *norms[1])]
        self.qkv_bias = torch.cat(biases[:3]).detach().float()
        self.epsilon = epsilon
        sizes = [len(x) for x in (self.qkv_bias, *self.vectors)]
        if [x.shape for x in weights] != [*[square] * 4, wide, wide[::-1]] or not fits(self.width, self.inner, 1):
            raise ValueError("the weights' shapes are not those of one layer")
        if sizes != [3 * self.width, self.width, self.inner, *[self.width] * 5]:
            raise ValueError("the biases' shapes are not those of one layer")
        self.qkv, *self.weights = (pack_rows(x.float()) for x in (torch.cat(weights[:3]), *weights[3:]))

    def __call__(self, states: Tensor, sequences: Sequences) -> None:
        """Overwrites fp32 [tokens, width], contiguous."""
        if states.shape != (sequences.offsets[-1], self.width) or sequences.heads * sequences.width != self.width:
            raise ValueError(f"the states must have a row of {self.width} for each token")
        attended = attend_joined(multiply(states, self.qkv, self.qkv_bias), sequences)
        shape = len(states), self.width, self.inner
        cost = work(-(-len(states) // ROWS), ROWS * self.width * (self.width + 2 * self.inner))
        weights = tuple(each.operand for each in self.weights)
        run_rows(
            _finish, cost, shape, addresses_of(states, attended), weights, addresses_of(*self.vectors), self.epsilon
        )

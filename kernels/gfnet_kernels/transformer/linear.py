"""A linear layer whose three products, one forward and two backward, run in int16."""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn

from gfnet_kernels import simd
from gfnet_kernels.matmul import PANEL
from gfnet_kernels.memory import empty
from gfnet_kernels.threads import run_rows
from gfnet_kernels.transformer import int16

MULTIPLE = 2 * PANEL  # of both sides of a weight
BLOCK = 64  # rows that meet a panel while it is in the cache
PRODUCTS_PER_UNIT = 2048  # of the work that `run_rows` counts; few rows wait on memory, and gain from threads early


class Panels(NamedTuple):
    """A quantised matrix that lies pair by pair."""

    words: Tensor  # [columns / PANEL, pairs, PANEL]
    scales: Tensor

    @property
    def operand(self) -> tuple[int, int, int, int]:
        return self.words.data_ptr(), self.scales.data_ptr(), 1, PANEL


def work(items: int, products_each: int) -> range:
    each = max(1, products_each // PRODUCTS_PER_UNIT)
    return range(0, (items + 1) * each, each)


@simd.kernel(PANEL)
def _pack_rows(first: int, last: int, source: int, depth: int, words: np.ndarray, scales: int) -> None:
    quantised = np.empty((PANEL, depth // 2), np.float32)
    for panel in range(first, last):
        int16.quantise_rows(
            source + 4 * panel * PANEL * depth, PANEL, depth, quantised.ctypes.data, scales + 4 * panel * PANEL
        )
        for pair in range(depth // 2):
            for row in range(PANEL):
                words[panel, pair, row] = quantised[row, pair]


@simd.kernel(PANEL)
def _pack_columns(first: int, last: int, source: int, shape: tuple, pairs: int, panels: tuple) -> None:
    int16.quantise_columns(source, shape, first * PANEL, last * PANEL, pairs, panels[0], panels[1])


def pack_rows(matrix: Tensor) -> Panels:
    """The right operand of a product with the transpose of `matrix`, as for a layer's weight."""
    rows, depth = matrix.shape
    matrix = matrix.detach().contiguous()
    words = empty(rows // PANEL, depth // 2, PANEL)
    scales = empty(rows)
    cost = work(len(words), 32 * PANEL * depth)
    run_rows(_pack_rows, cost, matrix.data_ptr(), depth, words.numpy(), scales.data_ptr())
    return Panels(words, scales)


def _columns_of(matrix: Tensor) -> Panels:
    depth, columns = matrix.shape
    pairs = -(-depth // 2)
    panels = Panels(empty(columns // PANEL, pairs, PANEL), empty(columns))
    cost = work(columns // PANEL, 32 * PANEL * depth)
    run_rows(_pack_columns, cost, matrix.data_ptr(), (depth, columns), pairs, panels.operand)
    return panels


@numba.njit(nogil=True)
def multiply_block(result: int, source: int, right: tuple, bias: int, shape: tuple, scratch: np.ndarray) -> None:
    """At most `BLOCK` rows. The scratch holds `BLOCK` × (depth / 2 + 1) floats."""
    rows, depth, columns = shape
    left = int16.quantise_rows(source, rows, depth, scratch.ctypes.data + 4 * BLOCK, scratch.ctypes.data)
    int16.product(result, left, right, bias, rows, columns, depth // 2)


@simd.kernel(PANEL)
def _rows_times(first: int, last: int, shape: tuple, source: int, right: tuple, bias: int, result: int) -> None:
    total, depth, columns = shape
    scratch = np.empty(BLOCK * (depth // 2 + 1), np.float32)
    end = min(total, last * int16.ROWS)
    for row in range(first * int16.ROWS, end, BLOCK):
        size = min(BLOCK, end - row), depth, columns
        multiply_block(result + 4 * row * columns, source + 4 * row * depth, right, bias, size, scratch)


@simd.kernel(PANEL)
def _panels_times(first: int, last: int, shape: tuple, left: tuple, right: tuple, zeros: int, result: int) -> None:
    pairs, columns = shape
    for row in range(first * PANEL, last * PANEL, BLOCK):
        block = left[0] + 4 * row * pairs, left[1] + 4 * row, left[2], left[3]
        int16.product(result + 4 * row * columns, block, right, zeros, min(BLOCK, last * PANEL - row), columns, pairs)


def multiply(x: Tensor, right: Panels, bias: Tensor | None = None) -> Tensor:
    """[rows, depth], contiguous, to [rows, columns]."""
    rows, depth = x.shape
    columns = len(right.scales)
    result = empty(rows, columns)
    bias = torch.zeros(columns) if bias is None else bias.contiguous()
    cost = work(-(-rows // int16.ROWS), int16.ROWS * depth * columns)
    run_rows(_rows_times, cost, (rows, depth, columns), x.data_ptr(), right.operand, bias.data_ptr(), result.data_ptr())
    return result


def _weight_gradient(upstream: Tensor, x: Tensor) -> Tensor:
    left = _columns_of(upstream)
    right = _columns_of(x)
    depth, columns = x.shape
    result = empty(upstream.size(1), columns)
    zeros = torch.zeros(columns)
    shape = (left.words.size(1), columns)
    cost = work(len(left.words), PANEL * depth * columns)
    run_rows(_panels_times, cost, shape, left.operand, right.operand, zeros.data_ptr(), result.data_ptr())
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply(x, pack_rows(weight), bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        upstream = upstream.contiguous()
        wanted = ctx.needs_input_grad
        return (
            multiply(upstream, _columns_of(weight.contiguous())) if wanted[0] else None,
            _weight_gradient(upstream, x) if wanted[1] else None,
            upstream.sum(0) if wanted[2] else None,
        )


class Int16Linear(nn.Linear):
    """Sizes that are no multiple of `MULTIPLE`, and tensors other than a CPU's fp32, go to torch."""

    def forward(self, input: Tensor) -> Tensor:
        fits = self.in_features % MULTIPLE == self.out_features % MULTIPLE == 0 and input.size(-1) == self.in_features
        if not (fits and all(x.is_cpu and x.dtype == torch.float32 for x in (input, self.weight))):
            return super().forward(input)
        flat = input.reshape(-1, self.in_features).contiguous()
        return _Linear.apply(flat, self.weight, self.bias).view(*input.shape[:-1], self.out_features)

"""Self-attention over sequences laid end to end, with dropout and a backward pass, in fp32.

A task is one head of one sequence. It copies its keys and values into the cache, and takes its
queries a panel at a time, a lane each. So no matrix of scores is ever whole, and no sum crosses lanes.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gfnet_kernels import simd
from gfnet_kernels.dropout import draw_masks
from gfnet_kernels.matmul import PANEL, product
from gfnet_kernels.memory import addresses_of, empty
from gfnet_kernels.simd import full, load, store
from gfnet_kernels.threads import run_rows


@numba.njit(nogil=True)
def _copy(to: int, stride: int, source: int, source_stride: int, rows: int, width: int, factor: float) -> None:
    for row in range(rows):
        for c in range(0, width, PANEL):
            store(to, row * stride + c, load(source, row * source_stride + c, PANEL) * factor)


@numba.njit(nogil=True)
def _to_lanes(lanes: int, source: int, stride: int, rows: int, width: int) -> None:
    """[rows, width] to [width, PANEL]. Lanes past the rows are zero."""
    for c in range(width if rows < PANEL else 0):
        store(lanes, c * PANEL, full(0, PANEL))
    for row in range(rows):
        for c in range(width):
            store(lanes, c * PANEL + row, load(source, row * stride + c, 1))


@numba.njit(nogil=True)
def _from_lanes(to: int, stride: int, lanes: int, rows: int, width: int) -> None:
    for row in range(rows):
        for c in range(width):
            store(to, row * stride + c, load(lanes, c * PANEL + row, 1))


@numba.njit(nogil=True)
def _times_lanes(result: int, left: tuple, lanes: int, rows: int, depth: int, zeros: int) -> None:
    product((result, PANEL), (zeros, 0), left, (lanes, PANEL, 1), rows, PANEL, depth)


@numba.njit(nogil=True)
def _room(longest: int, width: int) -> tuple:
    """Scratch, and the addresses in it of four [longest, width], two [longest, PANEL] and four [width, PANEL]."""
    scratch = np.zeros(longest * (4 * width + 2 * PANEL) + (4 * width + 1) * PANEL, np.float32)
    start = (np.int64(scratch.ctypes.data) + 63) // 64 * 64
    head = 4 * longest * width
    scores = 4 * longest * PANEL
    lanes = 4 * width * PANEL
    rest = start + 4 * head + 2 * scores
    heads = start, start + head, start + 2 * head, start + 3 * head
    return scratch, heads, (rest - 2 * scores, rest - scores), (rest, rest + lanes, rest + 2 * lanes, rest + 3 * lanes)


@numba.njit(nogil=True)
def _soften(scores: int, length: int, mask: int) -> Any:
    """Leaves each lane's softmax times its mask, but not yet divided by the sum. Gives the sums."""
    peaks = load(scores, 0, PANEL)
    sums = full(0, PANEL)
    for c in range(0, length * PANEL, PANEL):
        peaks = simd.maximum(peaks, load(scores, c, PANEL))
    for c in range(0, length * PANEL, PANEL):
        weights = simd.exp(load(scores, c, PANEL) - peaks)
        sums += weights
        store(scores, c, weights * load(mask, c, PANEL) if mask else weights)
    return sums


@numba.njit(nogil=True)
def _soften_backward(scores: int, slopes: int, length: int, mask: int) -> None:
    """Turns the scores into the masked weights, and the gradient of those into the scores' own."""
    shares = 1 / _soften(scores, length, 0)
    means = full(0, PANEL)
    for c in range(0, length * PANEL, PANEL):
        kept = shares * load(mask, c, PANEL) if mask else shares
        store(slopes, c, load(slopes, c, PANEL) * load(scores, c, PANEL) * kept)
        means += load(slopes, c, PANEL)
    for c in range(0, length * PANEL, PANEL):
        weights = load(scores, c, PANEL) * shares
        store(slopes, c, load(slopes, c, PANEL) - weights * means)
        store(scores, c, weights * load(mask, c, PANEL) if mask else weights)


@simd.kernel(PANEL)
def _forward(
    first: int, last: int, offsets: np.ndarray, form: tuple, scale: float, addresses: tuple, drop: tuple
) -> None:
    H, D, stride, longest = form
    qs, ks, vs, outputs = addresses
    table, starts = drop
    scratch, (keys, values, _, _), (scores, _), (zeros, queries, mixed, _) = _room(longest, D)
    for task in range(first, last):
        begin = offsets[task // H]
        head = task % H
        length = offsets[task // H + 1] - begin
        head_offset = 4 * (begin * stride + head * D)
        _copy(keys, D, ks + head_offset, stride, length, D, scale)
        _copy(values, D, vs + head_offset, stride, length, D, 1.0)
        for query in range(0, length, PANEL):
            rows = min(PANEL, length - query)
            place = (begin + query) * H + head
            _to_lanes(queries, qs + head_offset + 4 * query * stride, stride, rows, D)
            _times_lanes(scores, (keys, D, 1), queries, length, D, zeros)
            shares = 1 / _soften(scores, length, table + 4 * starts[place] if table else 0)
            _times_lanes(mixed, (values, 1, D), scores, D, length, zeros)
            for c in range(0, D * PANEL, PANEL):
                store(mixed, c, load(mixed, c, PANEL) * shares)
            _from_lanes(outputs + 4 * place * D, H * D, mixed, rows, D)
    simd.keep(scratch)


@simd.kernel(PANEL)
def _backward(
    first: int, last: int, offsets: np.ndarray, form: tuple, scale: float, addresses: tuple, drop: tuple
) -> None:
    H, D, W, longest = form
    qs, ks, vs, upstream, d_qs, d_ks, d_vs = addresses
    table, starts = drop
    scratch, (keys, values, d_keys, d_values), (scores, slopes), (zeros, queries, d_mixed, d_queries) = _room(
        longest, D
    )
    for task in range(first, last):
        begin = offsets[task // H]
        head = task % H
        length = offsets[task // H + 1] - begin
        head_offset = 4 * (begin * W + head * D)
        _copy(keys, D, ks + head_offset, W, length, D, scale)
        _copy(values, D, vs + head_offset, W, length, D, 1.0)
        for query in range(0, length, PANEL):
            rows = min(PANEL, length - query)
            at = head_offset + 4 * query * W
            mask = table + 4 * starts[(begin + query) * H + head] if table else 0
            _to_lanes(queries, qs + at, W, rows, D)
            _to_lanes(d_mixed, upstream + at, W, rows, D)
            _times_lanes(scores, (keys, D, 1), queries, length, D, zeros)
            _times_lanes(slopes, (values, D, 1), d_mixed, length, D, zeros)
            _soften_backward(scores, slopes, length, mask)
            _times_lanes(d_queries, (keys, 1, D), slopes, D, length, zeros)
            _from_lanes(d_qs + at, W, d_queries, rows, D)
            for sums, left, right in ((d_keys, slopes, qs + at), (d_values, scores, upstream + at)):
                product((sums, D), (sums, D) if query else (zeros, 0), (left, PANEL, 1), (right, W, 1), length, D, rows)
        _copy(d_ks + head_offset, W, d_keys, D, length, D, scale)
        _copy(d_vs + head_offset, W, d_values, D, length, D, 1.0)
    simd.keep(scratch)


class Sequences:
    """Where each sequence starts, and what its heads cost."""

    def __init__(self, offsets: np.ndarray, heads: int, width: int) -> None:
        if width % PANEL:
            raise ValueError(f"a head's width must be a multiple of {PANEL}, not {width}")
        self.offsets = offsets.astype(np.int64)
        self.heads = heads
        self.width = width
        lengths = np.diff(self.offsets)
        self.longest = int(lengths.max(initial=0))
        self.work = np.cumsum(np.append(0, np.repeat(1 + lengths * (lengths + 32) * width // 1600, heads)))

    def run(self, kernel: Any, stride: int, scale: float, addresses: tuple, drop: tuple) -> None:
        form = self.heads, self.width, stride, self.longest
        run_rows(kernel, self.work, self.offsets, form, float(scale), addresses, drop)


_NO_STARTS = np.empty(0, np.int64)


def attend_joined(qkv: Tensor, sequences: Sequences) -> Tensor:
    """[tokens, 3·H·D], contiguous, to [tokens, H·D], without gradient."""
    width = qkv.size(1) // 3
    outputs = empty(len(qkv), width)
    addresses = *(qkv.data_ptr() + 4 * width * part for part in range(3)), outputs.data_ptr()
    sequences.run(_forward, 3 * width, sequences.width**-0.5, addresses, (0, _NO_STARTS))
    return outputs


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, q: Tensor, k: Tensor, v: Tensor, sequences: Sequences, dropout: float, scale: float
    ) -> Tensor:
        outputs = empty(*q.shape)
        table, starts = draw_masks(len(q) * q.size(1) * bool(dropout), sequences.longest * PANEL, dropout)
        sequences.run(_forward, q[0].numel(), scale, addresses_of(q, k, v, outputs), (table.data_ptr(), starts.numpy()))
        ctx.save_for_backward(q, k, v, table, starts)
        ctx.sequences = sequences
        ctx.scale = scale
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *read, table, starts = ctx.saved_tensors
        upstream, gradients = upstream.contiguous(), [empty(*upstream.shape) for _ in "qkv"]
        drop = table.data_ptr(), starts.numpy()
        ctx.sequences.run(_backward, upstream[0].numel(), ctx.scale, addresses_of(*read, upstream, *gradients), drop)
        return *gradients, None, None, None


def attend(
    offsets: Tensor | np.ndarray, q: Tensor, k: Tensor, v: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """On fp32 [tokens, H, D], where sequence `i` is `offsets[i]` to `offsets[i + 1]`."""
    if not (q.shape == k.shape == v.shape and len(q) == offsets[-1] and q.dtype == torch.float32 and q.is_cpu):
        raise ValueError("q, k and v must be fp32 tensors on the CPU, with a row for each token")
    sequences = Sequences(np.asarray(offsets), *q.shape[1:])
    return _Attention.apply(*(x.contiguous() for x in (q, k, v)), sequences, dropout, scale or q.size(2) ** -0.5)

"""Graph attention in Numba, compiled for each H and D. The heads of an edge are the lanes of a vector.

One thread owns each row, so any number of threads gives the same bits.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gfnet_kernels import simd
from gfnet_kernels.gat.problem import RECORD, Gradients, Problem, Softmax, draw
from gfnet_kernels.memory import addresses_of, empty
from gfnet_kernels.planning import Rows
from gfnet_kernels.simd import add_scaled, clear, full, load, prefetch, row_dots, store
from gfnet_kernels.threads import run_rows

AHEAD = 6  # edges between asking for a neighbour's row and reading it

_draw = numba.njit(draw)


@numba.njit(inline="always")
def _score(raw: Any, slope: float, bias: np.ndarray, edge: int) -> Any:
    return simd.where_positive(raw, raw, raw * slope) + (bias[edge] if len(bias) else np.float32(0))


@numba.njit(inline="always")
def _keep(scales: Any, heads: int, seed: int, threshold: int, edge: int) -> Any:
    """`scales`, with zero for each head that dropout removes."""
    if threshold:
        kept = scales
        for head in range(heads):
            kept = simd.with_lane(kept, head, _draw(seed, edge, head) >= threshold)
        scales = scales * kept
    return scales


@cache
def _forward(H: int, D: int) -> Any:
    WIDTH = H * D

    @simd.kernel(H, D)
    def attend(first: int, last: int, rows: tuple, inputs: tuple, softmax: tuple) -> None:
        offsets, sources, edges = rows
        values, source_scores, target_scores, bias, slope, seed, threshold, keep_scale = inputs
        output, peaks, totals = softmax
        for i in range(first, last):
            own, peak, total = load(target_scores, i * H, H), full(-np.inf, H), full(0, H)
            for e in range(offsets[i], offsets[i + 1]):
                peak = simd.maximum(peak, _score(load(source_scores, sources[e] * H, H) + own, slope, bias, edges[e]))
            for e in range(offsets[i], offsets[i + 1]):
                total += simd.exp(_score(load(source_scores, sources[e] * H, H) + own, slope, bias, edges[e]) - peak)
            scales = keep_scale / total
            clear(output, i * WIDTH, WIDTH)
            for e in range(offsets[i], offsets[i + 1]):
                prefetch(values, sources[min(e + AHEAD, len(sources) - 1)] * WIDTH, WIDTH)
                j, edge = sources[e], edges[e]
                power = simd.exp(_score(load(source_scores, j * H, H) + own, slope, bias, edge) - peak)
                add_scaled(output, i * WIDTH, power * _keep(scales, H, seed, threshold, edge), values, j * WIDTH, D)
            store(peaks, i * H, peak)
            store(totals, i * H, total)

    return attend


@cache
def _backward(H: int, D: int) -> tuple[Any, Any, Any]:
    WIDTH, PACKED = H * D, RECORD * H

    @simd.kernel(H, D)
    def pack_targets(first: int, last: int, addresses: tuple) -> None:
        target_scores, upstream, output, peaks, totals, records = addresses
        for i in range(first, last):
            store(records, i * PACKED, load(target_scores, i * H, H))
            store(records, i * PACKED + H, load(peaks, i * H, H))
            store(records, i * PACKED + 2 * H, 1 / load(totals, i * H, H))
            store(records, i * PACKED + 3 * H, row_dots(upstream, i * WIDTH, output, i * WIDTH, H, D))

    @simd.kernel(H, D)
    def attend_backward(first: int, last: int, rows: tuple, inputs: tuple, addresses: tuple, d_bias: Any) -> None:
        offsets, targets, edges = rows
        values, source_scores, _, bias, slope, seed, threshold, keep_scale = inputs
        upstream, records, d_values, d_source, d_raws = addresses
        for j in range(first, last):
            own, d_own = load(source_scores, j * H, H), full(0, H)
            clear(d_values, j * WIDTH, WIDTH)
            for e in range(offsets[j], offsets[j + 1]):
                soon = min(e + AHEAD, len(targets) - 1)
                prefetch(upstream, targets[soon] * WIDTH, WIDTH)
                prefetch(records, targets[soon] * PACKED, PACKED)
                prefetch(d_raws, edges[soon] * H, H)
                prefetch(bias.ctypes.data, edges[soon], 1)
                i, edge = targets[e], edges[e]
                raw = own + load(records, i * PACKED, H)
                power = simd.exp(_score(raw, slope, bias, edge) - load(records, i * PACKED + H, H))
                weight = power * load(records, i * PACKED + 2 * H, H)
                kept = _keep(weight * keep_scale, H, seed, threshold, edge)
                dots = row_dots(upstream, i * WIDTH, values, j * WIDTH, H, D)
                add_scaled(d_values, j * WIDTH, kept, upstream, i * WIDTH, D)
                d_score = kept * dots - weight * load(records, i * PACKED + 3 * H, H)
                d_raw = simd.where_positive(raw, d_score, d_score * slope)
                d_own += d_raw
                store(d_raws, edge * H, d_raw)
                if len(d_bias):
                    d_bias[edge] = simd.sum_lanes(d_score)
            store(d_source, j * H, d_own)

    @simd.kernel(H)
    def sum_edges(first: int, last: int, rows: tuple, per_edge: int, sums: int) -> None:
        offsets, _, edges = rows
        for i in range(first, last):
            total = full(0, H)
            for e in range(offsets[i], offsets[i + 1]):
                total += load(per_edge, edges[e] * H, H)
            store(sums, i * H, total)

    return pack_targets, attend_backward, sum_edges


def _run(kernel: Any, rows: Rows, *arguments: Any) -> None:
    arrays = tuple(tensor.numpy() for tensor in rows[:3])
    run_rows(kernel, arrays[0], arrays, *arguments)


def _inputs(problem: Problem, nodes: list[Tensor]) -> tuple:
    """`nodes` are the values and both scores in fp32, which the caller keeps alive."""
    bias = np.empty(0, np.float32) if problem.bias is None else problem.bias.detach().float().numpy()
    seed = 0 if problem.seed is None else int(problem.seed)
    return *addresses_of(*nodes), bias, problem.slope, seed, problem.threshold, problem.keep_scale


def forward(problem: Problem, by_target: Rows) -> tuple[Softmax, Tensor]:
    _, _, scores = nodes = [tensor.float() for tensor in problem[:3]]
    _, heads, width = problem.values.shape
    softmax = Softmax(empty(len(scores), heads, width), torch.empty_like(scores), torch.empty_like(scores))
    _run(_forward(heads, width), by_target, _inputs(problem, nodes), addresses_of(*softmax))
    return softmax, softmax.output.to(problem.values.dtype)


def backward(
    problem: Problem, by_target: Rows, by_source: Rows, softmax: Softmax, upstream: Tensor, wants_bias: bool
) -> Gradients:
    _, _, scores = nodes = [tensor.float() for tensor in problem[:3]]
    (targets, heads, width), edges, upstream = upstream.shape, len(by_target.edges), upstream.float()
    pack_targets, attend_backward, sum_edges = _backward(heads, width)
    d_values, d_source, d_target = d_nodes = [empty(*tensor.shape) for tensor in nodes]
    records, d_raws = empty(targets, RECORD, heads), empty(edges, heads)
    d_bias = empty(edges * wants_bias)

    run_rows(pack_targets, range(targets + 1), addresses_of(scores, upstream, *softmax, records))
    addresses = addresses_of(upstream, records, d_values, d_source, d_raws)
    _run(attend_backward, by_source, _inputs(problem, nodes), addresses, d_bias.numpy())
    _run(sum_edges, by_target, *addresses_of(d_raws, d_target))
    pairs = zip([*d_nodes, d_bias], problem[:4], strict=True)
    return Gradients._make(None if given is None else gradient.to(given.dtype) for gradient, given in pairs)

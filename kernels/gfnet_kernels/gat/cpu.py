"""Graph attention in Numba, compiled for each H and D. The heads of an edge are the lanes of a vector.

One thread owns each row, so any number of threads gives the same bits. As in the equations, i is
a target and j a source. e is a position among the grouped edges.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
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
def _raw(of_nodes: Any, edge_scores: int, edge: int, H: Any) -> Any:
    """What enters the LeakyReLU. The address of the edges' scores is zero if there are none."""
    if edge_scores:
        return of_nodes + load(edge_scores, edge * H, H)
    return of_nodes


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
        values, source_scores, target_scores, edge_scores, bias, slope, seed, threshold, keep_scale = inputs
        output, peaks, totals = softmax
        for i in range(first, last):
            target_score = load(target_scores, i * H, H)
            peak = full(-np.inf, H)
            total = full(0, H)
            for e in range(offsets[i], offsets[i + 1]):
                raw = _raw(load(source_scores, sources[e] * H, H) + target_score, edge_scores, edges[e], H)
                peak = simd.maximum(peak, _score(raw, slope, bias, edges[e]))
            for e in range(offsets[i], offsets[i + 1]):
                raw = _raw(load(source_scores, sources[e] * H, H) + target_score, edge_scores, edges[e], H)
                total += simd.exp(_score(raw, slope, bias, edges[e]) - peak)
            scales = keep_scale / total
            clear(output, i * WIDTH, WIDTH)
            for e in range(offsets[i], offsets[i + 1]):
                prefetch(values, sources[min(e + AHEAD, len(sources) - 1)] * WIDTH, WIDTH)
                j = sources[e]
                edge = edges[e]
                raw = _raw(load(source_scores, j * H, H) + target_score, edge_scores, edge, H)
                power = simd.exp(_score(raw, slope, bias, edge) - peak)
                weights = power * _keep(scales, H, seed, threshold, edge)
                add_scaled(output, i * WIDTH, weights, values, j * WIDTH, D)
            store(peaks, i * H, peak)
            store(totals, i * H, total)

    return attend


@cache
def _backward(H: int, D: int) -> tuple[Any, Any, Any]:
    WIDTH = H * D
    PACKED = RECORD * H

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
        values, source_scores, _, edge_scores, bias, slope, seed, threshold, keep_scale = inputs
        upstream, records, d_values, d_source, d_raws = addresses
        for j in range(first, last):
            source_score = load(source_scores, j * H, H)
            d_source_score = full(0, H)
            clear(d_values, j * WIDTH, WIDTH)
            for e in range(offsets[j], offsets[j + 1]):
                soon = min(e + AHEAD, len(targets) - 1)
                prefetch(upstream, targets[soon] * WIDTH, WIDTH)
                prefetch(records, targets[soon] * PACKED, PACKED)
                prefetch(d_raws, edges[soon] * H, H)
                prefetch(bias.ctypes.data, edges[soon], 1)
                i = targets[e]
                edge = edges[e]
                raw = _raw(source_score + load(records, i * PACKED, H), edge_scores, edge, H)
                power = simd.exp(_score(raw, slope, bias, edge) - load(records, i * PACKED + H, H))
                weight = power * load(records, i * PACKED + 2 * H, H)
                kept = _keep(weight * keep_scale, H, seed, threshold, edge)
                dots = row_dots(upstream, i * WIDTH, values, j * WIDTH, H, D)
                add_scaled(d_values, j * WIDTH, kept, upstream, i * WIDTH, D)
                d_score = kept * dots - weight * load(records, i * PACKED + 3 * H, H)
                d_raw = simd.where_positive(raw, d_score, d_score * slope)
                d_source_score += d_raw
                store(d_raws, edge * H, d_raw)
                if len(d_bias):
                    d_bias[edge] = simd.sum_lanes(d_score)
            store(d_source, j * H, d_source_score)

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


def _in_fp32(problem: Problem) -> list[Tensor]:
    """The values and the three kinds of scores. Missing edge scores are an empty tensor, whose address is zero."""
    edge_scores = empty(0) if problem.edge_scores is None else problem.edge_scores
    return [tensor.float() for tensor in (*problem[:3], edge_scores)]


def _inputs(problem: Problem, floats: list[Tensor]) -> tuple:
    """`floats` are what `_in_fp32` gave, which the caller keeps alive."""
    bias = np.empty(0, np.float32) if problem.bias is None else problem.bias.detach().float().numpy()
    seed = 0 if problem.seed is None else int(problem.seed)
    return *addresses_of(*floats), bias, problem.slope, seed, problem.threshold, problem.keep_scale


def forward(problem: Problem, by_target: Rows, trains: bool) -> tuple[Softmax, Tensor, list[Tensor]]:
    """The softmax, its output in the dtype of the values, and no more: the backward pass reads only the softmax."""
    floats = _in_fp32(problem)
    targets, heads = problem.target_scores.shape
    width = problem.values.size(2)
    softmax = Softmax(empty(targets, heads, width), empty(targets, heads), empty(targets, heads))
    _run(_forward(heads, width), by_target, _inputs(problem, floats), addresses_of(*softmax))
    return softmax, softmax.output.to(problem.values.dtype), []


def backward(
    problem: Problem, by_target: Rows, by_source: Rows, saved: list[Tensor], upstream: Tensor, wants_bias: bool
) -> Gradients:
    """`saved` starts with the fields of the forward pass's Softmax."""
    floats = _in_fp32(problem)
    softmax = saved[: len(Softmax._fields)]
    upstream = upstream.float()
    targets, heads, width = upstream.shape
    edges = len(by_target.edges)
    pack_targets, attend_backward, sum_edges = _backward(heads, width)

    records = empty(targets, RECORD, heads)
    run_rows(pack_targets, range(targets + 1), addresses_of(floats[2], upstream, *softmax, records))

    d_values, d_source, d_target = (empty(*tensor.shape) for tensor in floats[:3])
    d_raws = empty(edges, heads)
    d_bias = empty(edges if wants_bias else 0)
    addresses = addresses_of(upstream, records, d_values, d_source, d_raws)
    _run(attend_backward, by_source, _inputs(problem, floats), addresses, d_bias.numpy())
    _run(sum_edges, by_target, *addresses_of(d_raws, d_target))
    return Gradients(
        d_values.to(problem.values.dtype),
        d_source.to(problem.source_scores.dtype),
        d_target.to(problem.target_scores.dtype),
        d_bias.to(problem.bias.dtype) if wants_bias and problem.bias is not None else None,
        None if problem.edge_scores is None else d_raws.to(problem.edge_scores.dtype),
    )

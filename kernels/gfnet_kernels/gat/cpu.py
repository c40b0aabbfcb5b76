"""Graph attention in Numba. One thread owns each row, so any number of threads gives the same bits."""

from typing import Any

import numba
import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from gfnet_kernels.gat.problem import Gradients, Problem, Softmax, draw
from gfnet_kernels.graph import Rows
from gfnet_kernels.threads import run_rows

# These flags let sums vectorise, and leave NaN and infinity their meaning.
_kernel = numba.njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
_draw = numba.njit(cache=True)(draw)


@numba.njit(cache=True)
def _score(raw: Any, bias: Any, slope: Any) -> Any:
    return (raw if raw > 0 else raw * slope) + bias


@_kernel
def _forward(first: int, last: int, rows: tuple, inputs: tuple, softmax: tuple) -> None:
    offsets, sources, edges = rows
    values, source_scores, target_scores, bias, slope, seed, threshold, keep_scale = inputs
    output, peak, total = softmax
    _, heads, width = values.shape
    for i in range(first, last):
        for h in range(heads):
            peak[i, h] = -np.inf
            total[i, h] = 0
            for d in range(width):
                output[i, h, d] = 0
        for e in range(offsets[i], offsets[i + 1]):
            j, b = sources[e], bias[edges[e]]
            for h in range(heads):
                peak[i, h] = max(peak[i, h], _score(source_scores[j, h] + target_scores[i, h], b, slope))
        for e in range(offsets[i], offsets[i + 1]):
            j, b = sources[e], bias[edges[e]]
            for h in range(heads):
                power = np.exp(_score(source_scores[j, h] + target_scores[i, h], b, slope) - peak[i, h])
                total[i, h] += power
                if threshold == 0 or _draw(seed, edges[e], h) >= threshold:
                    for d in range(width):
                        output[i, h, d] += power * values[j, h, d]
        if offsets[i + 1] > offsets[i]:
            for h in range(heads):
                scale = keep_scale / total[i, h]
                for d in range(width):
                    output[i, h, d] *= scale


@_kernel
def _backward(first: int, last: int, rows: tuple, inputs: tuple, saved: tuple, gradients: tuple) -> None:
    offsets, targets, edges = rows
    values, source_scores, target_scores, bias, slope, seed, threshold, keep_scale = inputs
    upstream, delta, peak, total = saved
    d_values, d_source, d_raw, d_bias = gradients
    _, heads, width = values.shape
    for j in range(first, last):
        for h in range(heads):
            d_source[j, h] = 0
            for d in range(width):
                d_values[j, h, d] = 0
        for e in range(offsets[j], offsets[j + 1]):
            i, edge = targets[e], edges[e]
            over_heads = float32(0)
            for h in range(heads):
                raw = source_scores[j, h] + target_scores[i, h]
                weight = np.exp(_score(raw, bias[edge], slope) - peak[i, h]) / total[i, h]
                dot = float32(0)
                if threshold == 0 or _draw(seed, edge, h) >= threshold:
                    kept = weight * keep_scale
                    for d in range(width):
                        dot += upstream[i, h, d] * values[j, h, d]
                        d_values[j, h, d] += kept * upstream[i, h, d]
                d_score = weight * (keep_scale * dot - delta[i, h])
                over_heads += d_score
                d_raw[edge, h] = d_score if raw > 0 else d_score * slope
                d_source[j, h] += d_raw[edge, h]
            d_bias[edge] = over_heads


@_kernel
def _sum_edges(first: int, last: int, rows: tuple, per_edge: ndarray, sums: ndarray) -> None:
    offsets, _, edges = rows
    for i in range(first, last):
        for h in range(sums.shape[1]):
            sums[i, h] = 0
        for e in range(offsets[i], offsets[i + 1]):
            for h in range(sums.shape[1]):
                sums[i, h] += per_edge[edges[e], h]


def _arrays(*tensors: Tensor) -> tuple[ndarray, ...]:
    return tuple(tensor.detach().numpy() for tensor in tensors)


def _run(kernel: Any, rows: Rows, *arguments: Any) -> None:
    run_rows(kernel, rows.offsets.numpy(), _arrays(rows.offsets, rows.neighbours, rows.edges), *arguments)


def _inputs(problem: Problem) -> tuple:
    scores = problem.source_scores
    bias = scores.new_zeros(problem.graph.num_edges) if problem.bias is None else problem.bias
    arrays = _arrays(problem.values.float(), scores, problem.target_scores, bias)
    return *arrays, float32(problem.slope), int(problem.seed), problem.threshold, float32(problem.keep_scale)


def forward(problem: Problem) -> Softmax:
    scores = problem.target_scores
    softmax = Softmax(
        scores.new_empty(*scores.shape, problem.values.size(2)), torch.empty_like(scores), torch.empty_like(scores)
    )
    _run(_forward, problem.graph.by_target, _inputs(problem), _arrays(*softmax))
    return softmax


def backward(problem: Problem, softmax: Softmax, upstream: Tensor, wants_bias: bool) -> Gradients:
    graph, new = problem.graph, upstream.new_empty
    d_values, d_source = new(problem.values.shape), new(problem.source_scores.shape)
    d_target, d_raw, d_bias = new(softmax.peak.shape), new(graph.num_edges, upstream.size(1)), new(graph.num_edges)
    saved = _arrays(upstream, (upstream * softmax.output).sum(-1), softmax.peak, softmax.total)
    _run(_backward, graph.by_source, _inputs(problem), saved, _arrays(d_values, d_source, d_raw, d_bias))
    _run(_sum_edges, graph.by_target, *_arrays(d_raw, d_target))
    return Gradients(d_values, d_source, d_target, d_bias)

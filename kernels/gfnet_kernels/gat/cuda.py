"""Launches the Triton kernels of graph attention."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from gfnet_kernels import launching
from gfnet_kernels.gat import triton_kernels as kernels
from gfnet_kernels.gat.problem import RECORD, Gradients, Problem, Softmax
from gfnet_kernels.planning import Rows

PROGRAM_WIDTH = 256  # a program takes as many heads as fit in this many features
PROGRAM_HEADS = 16
SUM_BLOCK_E = 32


@cache
def _blocks(heads: int, width: int) -> dict[str, int]:
    block_d = next_power_of_2(width)
    block_h = min(next_power_of_2(heads), max(1, PROGRAM_WIDTH // block_d), PROGRAM_HEADS)
    return {"H": heads, "D": width, "BLOCK_H": block_h, "BLOCK_D": block_d}


def _head_blocks(blocks: dict[str, int]) -> int:
    return -(-blocks["H"] // blocks["BLOCK_H"])


def _over_heads(kernel: Any, blocks: dict[str, int], work: Tensor, *arguments: Any, **constants: int) -> None:
    """Starts a program for each row of `work` and each block of heads."""
    warps = {"num_warps": min(8, max(1, blocks["BLOCK_D"] // PROGRAM_WIDTH))}
    launching.launch(kernel, (len(work), _head_blocks(blocks)), work, *arguments, **blocks | warps | constants)


def _over_edges(kernel: Any, blocks: dict[str, int], problem: Problem, rows: Rows, *arguments: Any) -> None:
    settings = launching.tuned(kernel, problem.values.dtype, blocks["BLOCK_H"] * blocks["BLOCK_D"])
    inputs = *problem[:2], problem.bias, problem.seed, problem.slope, problem.threshold, problem.keep_scale
    _over_heads(kernel, blocks, rows.chunks, rows.neighbours, rows.edges, *inputs, *arguments, **settings)


def _merge(rows: Rows, spare: Tensor, sums: Tensor) -> None:
    width = sums.shape[1:].numel()
    block = min(PROGRAM_WIDTH, next_power_of_2(width))
    grid = len(rows.hubs), cdiv(width, block)
    launching.launch(kernels.merge_sums, grid, rows.hubs, spare, sums, WIDTH=width, BLOCK=block, num_warps=1)


def forward(problem: Problem, by_target: Rows) -> tuple[Softmax, Tensor]:
    values, new = problem.values, partial(problem.values.new_empty, dtype=torch.float32)
    (_, heads, width), targets, slots = values.shape, len(problem.target_scores), by_target.slots
    blocks = _blocks(heads, width)
    softmax = Softmax(new(targets, heads, width), new(targets, heads), new(targets, heads))
    rounded = None if values.dtype == torch.float32 else values.new_empty(targets, heads, width)
    spare = new(slots, heads, width), new(slots, heads), new(slots, heads)
    _over_edges(kernels.attend, blocks, problem, by_target, problem.target_scores, *softmax, rounded, *spare)
    _over_heads(kernels.merge_softmax, blocks, by_target.hubs, *softmax, rounded, *spare)
    return softmax, softmax.output if rounded is None else rounded


def backward(
    problem: Problem, by_target: Rows, by_source: Rows, softmax: Softmax, upstream: Tensor, wants_bias: bool
) -> Gradients:
    (targets, heads, width), edges = upstream.shape, len(by_target.edges)
    blocks, new = _blocks(heads, width), partial(upstream.new_empty, dtype=torch.float32)
    d_values, d_source, d_target = (torch.empty_like(tensor) for tensor in problem[:3])
    records, d_raws = new(targets, RECORD, heads), new(edges, heads)
    d_biases = new(edges, _head_blocks(blocks)) if wants_bias else None
    spare_values, spare_source = new(by_source.slots, heads, width), new(by_source.slots, heads)
    spare_target = new(by_target.slots, heads)

    _over_heads(kernels.pack_targets, blocks, upstream, problem.target_scores, *softmax, records)
    results = d_values, d_source, spare_values, spare_source, d_raws, d_biases
    _over_edges(kernels.attend_backward, blocks, problem, by_source, upstream, records, *results)
    sums = by_target.chunks, by_target.edges, d_raws, d_target, spare_target
    _over_heads(kernels.sum_edges, _blocks(heads, 1), *sums, BLOCK_E=SUM_BLOCK_E)
    _merge(by_source, spare_values, d_values)
    _merge(by_source, spare_source, d_source)
    _merge(by_target, spare_target, d_target)
    d_bias = None if d_biases is None or problem.bias is None else d_biases.sum(1).to(problem.bias.dtype)
    return Gradients(d_values, d_source, d_target, d_bias)

"""Launches the Triton kernels of graph attention."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from gfnet_kernels.gat import triton_kernels as kernels
from gfnet_kernels.gat.problem import Gradients, Problem, Softmax
from gfnet_kernels.graph import Rows

PROGRAM_WIDTH = 256  # a program takes as many heads as fit in this many features
TILE = 4096  # edges × features that a program holds in registers
SUM_BLOCK_E = 64


def _blocks(values: Tensor) -> dict[str, int]:
    _, heads, width = values.shape
    block_d = next_power_of_2(width)
    block_h = min(next_power_of_2(heads), max(1, PROGRAM_WIDTH // block_d), 16)
    block_e = min(32, max(1, TILE // (block_h * block_d)))
    return {"H": heads, "D": width, "BLOCK_E": block_e, "BLOCK_H": block_h, "BLOCK_D": block_d}


def launch(kernel: Any, work: Tensor, columns: int, *arguments: Any, **constants: int) -> None:
    """Starts `columns` programs for each row of the work list, on the list's device."""
    if len(work):
        with torch.cuda.device_of(work):
            kernel[len(work), columns](
                work, *arguments, **{name: value for name, value in constants.items() if name in kernel.arg_names}
            )


def _over_heads(kernel: Any, blocks: dict[str, int], work: Tensor, *arguments: Any) -> None:
    launch(kernel, work, cdiv(blocks["H"], blocks["BLOCK_H"]), *arguments, **blocks)


def _inputs(problem: Problem, rows: Rows) -> tuple:
    dropout = (problem.seed if problem.dropout else None, problem.slope, problem.threshold, problem.keep_scale)
    return rows.chunks.table, rows.neighbours, rows.edges, *problem[:4], *dropout


def _merged(sums: Tensor, rows: Rows) -> Tensor:
    width = sums.shape[1:].numel()
    block = min(PROGRAM_WIDTH, next_power_of_2(width))
    launch(kernels.merge_sums, rows.chunks.hubs, cdiv(width, block), sums, WIDTH=width, BLOCK=block)
    return sums[: len(rows.offsets) - 1]


def forward(problem: Problem) -> Softmax:
    rows, blocks, new = problem.graph.by_target, _blocks(problem.values), problem.target_scores.new_empty
    slots, heads = rows.chunks.slots, blocks["H"]
    parts = new(slots, heads, blocks["D"]), new(slots, heads), new(slots, heads)
    _over_heads(kernels.attend, blocks, *_inputs(problem, rows), *parts)
    _over_heads(kernels.merge_softmax, blocks, rows.chunks.hubs, *parts)
    return Softmax(*(part[: problem.graph.num_targets] for part in parts))


def backward(problem: Problem, softmax: Softmax, upstream: Tensor, wants_bias: bool) -> Gradients:
    graph, blocks, new = problem.graph, _blocks(problem.values), upstream.new_empty
    sources, targets, heads = graph.by_source, graph.by_target, blocks["H"]
    d_values, d_source = new(sources.chunks.slots, heads, blocks["D"]), new(sources.chunks.slots, heads)
    d_target, d_raws = new(targets.chunks.slots, heads), new(graph.num_edges, heads)
    d_scores = torch.empty_like(d_raws) if wants_bias else None
    # The upstream gradient was cast up from the values' dtype, so casting it back loses nothing.
    saved = upstream.to(problem.values.dtype), (upstream * softmax.output).sum(-1), softmax.peak, softmax.total
    gradients = d_values, d_source, d_raws, d_scores
    _over_heads(kernels.attend_backward, blocks, *_inputs(problem, sources), *saved, *gradients)
    blocks["BLOCK_E"] = SUM_BLOCK_E
    _over_heads(kernels.sum_edges, blocks, targets.chunks.table, targets.edges, d_raws, d_target)
    d_bias = new(0) if d_scores is None else d_scores.sum(1)
    return Gradients(_merged(d_values, sources), _merged(d_source, sources), _merged(d_target, targets), d_bias)

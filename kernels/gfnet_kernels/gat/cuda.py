"""Launches the Triton kernels of graph attention: two for the forward pass, and three for the backward pass."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton import next_power_of_2

from gfnet_kernels import launching
from gfnet_kernels.gat.problem import RECORD, Gradients, Problem, Softmax
from gfnet_kernels.gat.triton_backward import attend_backward, merge_gradients, pack_targets
from gfnet_kernels.gat.triton_forward import attend, merge_softmax
from gfnet_kernels.launching import ALIGNMENT, count_blocks
from gfnet_kernels.planning import CHUNK_EDGES, Rows

PROGRAM_WIDTH = 256  # a program takes as many heads as fit in this many features
PROGRAM_HEADS = 16
MERGE_TILE = 2048  # how many numbers of a hub's slots a program reads at a time
MOST_MERGED_SLOTS = 16
PACK_TILE = 1024  # how many numbers of the output a program of `pack_targets` reads


class _Tiling(NamedTuple):
    """How the kernels divide a node's [H, D] values among programs."""

    constants: dict[str, int]
    head_blocks: int
    width: int  # the features of one program, with padding


@cache
def _tiling(heads: int, width: int) -> _Tiling:
    block_d = next_power_of_2(width)
    block_h = min(next_power_of_2(heads), max(1, PROGRAM_WIDTH // block_d), PROGRAM_HEADS)
    constants = {"H": heads, "D": width, "BLOCK_H": block_h, "BLOCK_D": block_d}
    return _Tiling(constants, count_blocks(heads, block_h), block_h * block_d)


def _over_edges(
    kernel: Any, merge: Any, problem: Problem, rows: Rows, others: tuple, results: tuple, slot_size: int
) -> None:
    """Runs `kernel` on every piece of every row, and then `merge` on every hub.

    Args:
        kernel: takes the plan, the problem, `others`, `results` and the spare slots.
        merge: takes the plan's offsets and chunks, `results` and the spare slots.
        problem: the operator's inputs.
        rows: the edges, grouped as the kernel reads them.
        others: the tensors that only `kernel` takes.
        results: the tensors that both write.
        slot_size: how many numbers a piece of a hub hands to `merge`.
    """
    values = problem.values
    _, heads, width = values.shape
    tiling = _tiling(heads, width)
    num_rows = rows.offsets.size(0) - 1
    num_chunks = count_blocks(rows.edges.size(0), CHUNK_EDGES)
    slot_size = count_blocks(slot_size, ALIGNMENT) * ALIGNMENT
    spare = values.new_empty(2 * num_chunks, slot_size, dtype=torch.float32)

    settings = launching.tuned(kernel.__name__, values.dtype, tiling.width)
    launching.launch(
        kernel,
        (count_blocks(num_chunks + num_rows, settings["BLOCK_R"]), tiling.head_blocks),
        *rows,
        num_rows,
        num_chunks,
        values,
        problem.source_scores,
        problem.bias,
        problem.edge_scores,
        problem.seed,
        problem.slope,
        problem.threshold,
        problem.keep_scale,
        *others,
        *results,
        spare,
        SLOT=slot_size,
        **tiling.constants,
        **settings,
    )
    launching.launch(
        merge,
        (num_chunks, tiling.head_blocks),
        rows.offsets,
        rows.chunk_rows,
        *results,
        spare,
        SLOT=slot_size,
        BLOCK_S=max(1, min(MOST_MERGED_SLOTS, MERGE_TILE // tiling.width)),
        **tiling.constants,
    )


def forward(problem: Problem, by_target: Rows, trains: bool) -> tuple[Softmax, Tensor, list[Tensor]]:
    """The softmax, its output in the dtype of the values, and if it `trains` the sums over the positive edges."""
    values = problem.values
    targets, heads = problem.target_scores.shape
    width = values.size(2)
    output = values.new_empty(targets, heads, width, dtype=torch.float32)
    peak = output.new_empty(targets, heads)
    softmax = Softmax(output, peak, torch.empty_like(peak))
    rounded = None if values.dtype == torch.float32 else values.new_empty(targets, heads, width)
    positive = [torch.empty_like(output), torch.empty_like(peak)] if trains else []

    results = (*softmax, rounded, *(positive or (None, None)))
    slot_size = 2 * heads * width + 3 * heads
    _over_edges(attend, merge_softmax, problem, by_target, (problem.target_scores,), results, slot_size)
    return softmax, output if rounded is None else rounded, positive


def backward(
    problem: Problem, by_target: Rows, by_source: Rows, saved: list[Tensor], upstream: Tensor, wants_bias: bool
) -> Gradients:
    """`saved` is the forward pass's softmax, and then its sums over the positive edges."""
    targets, heads, width = upstream.shape
    tiling = _tiling(heads, width)
    records = upstream.new_empty(targets, RECORD, heads, dtype=torch.float32)
    d_target = torch.empty_like(problem.target_scores)
    block_r = max(1, PACK_TILE // max(tiling.width, 32))
    grid = count_blocks(targets, block_r), tiling.head_blocks
    arguments = upstream, problem.target_scores, *saved, records, d_target, targets, problem.slope
    launching.launch(pack_targets, grid, *arguments, BLOCK_R=block_r, **tiling.constants)

    d_values = torch.empty_like(problem.values)
    d_source = torch.empty_like(problem.source_scores)
    d_biases = records.new_empty(by_source.edges.size(0), tiling.head_blocks) if wants_bias else None
    d_edge_scores = None if problem.edge_scores is None else torch.empty_like(problem.edge_scores)
    others = upstream, records, d_biases, d_edge_scores
    slot_size = heads * width + heads
    _over_edges(attend_backward, merge_gradients, problem, by_source, others, (d_values, d_source), slot_size)
    d_bias = None if d_biases is None or problem.bias is None else d_biases.sum(1).to(problem.bias.dtype)
    return Gradients(d_values, d_source, d_target, d_bias, d_edge_scores)

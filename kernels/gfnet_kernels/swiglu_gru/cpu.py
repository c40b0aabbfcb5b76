"""Runs the Numba kernels of the SwiGLU-GRU."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gfnet_kernels.matmul import BEATS_BLAS, PANEL, in_panels
from gfnet_kernels.memory import addresses_of, empty
from gfnet_kernels.swiglu_gru import numba_fused, numba_gates
from gfnet_kernels.swiglu_gru.numba_fused import BLOCK, SLACK
from gfnet_kernels.swiglu_gru.problem import GATES, ProductGradients, Scan, Step, Trace
from gfnet_kernels.threads import WORK_PER_THREAD, run_rows

WIDEST = 256  # past this the weights leave the cache, and BLAS blocks them better
FEWEST_ROWS = 256  # fewer do not pay for laying the weights out in panels
KEEPS_PRODUCTS = True  # arithmetic is the limit here, so the backward pass does not redo them
MULTIPLICATIONS_PER_WORK = 4096
FEATURES_PER_WORK = 128  # the gates wait on memory, and BLAS's threads are still spinning
PARTS_PER_THREAD = 2


def fuses_cell(step: Step) -> bool:
    rows, inputs = step.x.shape
    return rows >= FEWEST_ROWS and inputs <= WIDEST and inputs % PANEL == 0 and fuses_scan(step.h.size(1))


def fuses_scan(width: int) -> bool:
    return BEATS_BLAS and numba_gates.LANES <= width <= WIDEST and width % PANEL == 0


def _form(h: Tensor, candidate: str) -> tuple[int, bool, bool]:
    """The width, whether the candidate is a SwiGLU, and whether it is bounded."""
    return h.size(-1), GATES[candidate] == 4, candidate != "swiglu-unbounded"


def _evenly(count: int, work: int) -> range:
    """The `work` of `run_rows` for `count` rows that each cost the same."""
    step = max(1, work)
    return range(0, (count + 1) * step, step)


def _over_rows(kernel: Any, candidate: str, matrices: tuple[Tensor, ...], results: int) -> None:
    """Runs a kernel of the gates, which writes the last `results` matrices."""
    rows, width = matrices[2].shape
    if width < numba_gates.LANES:  # too narrow for a vector, so every gate is padded to one
        padded = [
            torch.nn.functional.pad(x.unflatten(1, (-1, width)), (0, numba_gates.LANES - width)) for x in matrices
        ]
        _over_rows(kernel, candidate, tuple(x.flatten(1) for x in padded), results)
        for result, wide in zip(matrices[-results:], padded[-results:], strict=True):
            result.copy_(wide[..., :width].flatten(1))
        return
    places = [(matrix.data_ptr(), matrix.stride(0)) for matrix in matrices]
    run_rows(kernel, _evenly(rows, width // FEATURES_PER_WORK), _form(matrices[2], candidate), *places)


def gate(candidate: str, *matrices: Tensor) -> None:
    _over_rows(numba_gates.gate, candidate, matrices, 1)


def gate_backward(candidate: str, *matrices: Tensor) -> None:
    _over_rows(numba_gates.gate_backward, candidate, matrices, 3)


def _row_work(*weights: Tensor) -> int:
    return sum(weight.shape[-2:].numel() for weight in weights) // MULTIPLICATIONS_PER_WORK + 1


def _count_parts(work: int) -> int:
    threads = min(torch.get_num_threads(), work // WORK_PER_THREAD)
    return threads * PARTS_PER_THREAD if threads > 1 else 1


def cell(step: Step, candidate: str) -> list[Tensor]:
    """The next state, and both products."""
    rows, inputs = step.x.shape
    products = len(step.bias_ih)
    results = [empty(*step.h.shape), empty(rows, products), empty(rows, products)]
    read = step.x, step.h, in_panels(step.weight_ih.T), in_panels(step.weight_hh.T), step.bias_ih, step.bias_hh
    work = _evenly(rows, _row_work(step.weight_ih, step.weight_hh))
    run_rows(numba_fused.cell, work, _form(step.h, candidate), inputs, addresses_of(*read), addresses_of(*results))
    return results


def cell_backward(step: Step, candidate: str, products: list[Tensor], upstream: Tensor) -> Step:
    """The gradients of a cell's inputs. Each part of the rows sums those of the weights for itself."""
    rows, inputs = step.x.shape
    outputs, width = step.weight_hh.shape
    row_work = 2 * _row_work(step.weight_ih, step.weight_hh)
    count = _count_parts(rows * row_work)
    parts = np.arange(count + 1) * rows // count

    sizes = [outputs * inputs, outputs, outputs * width, outputs]
    sums = empty(count, sum(sizes)).zero_()
    d_x = empty(rows, inputs)
    d_h = empty(rows, width)
    scratch = empty(count * BLOCK, 2 * outputs + SLACK)
    zeros = sums.new_zeros(inputs)
    read = step.x, step.h, in_panels(step.weight_ih), in_panels(step.weight_hh), *products, upstream, zeros
    addresses = addresses_of(*read), addresses_of(d_x, d_h, sums, scratch)
    run_rows(numba_fused.cell_backward, parts * row_work, _form(step.h, candidate), parts, inputs, *addresses)

    d_weight_ih, d_bias_ih, d_weight_hh, d_bias_hh = (shares.sum(0) for shares in sums.split(sizes, dim=1))
    return Step(d_x, d_h, d_weight_ih.view(outputs, inputs), d_weight_hh.view(outputs, width), d_bias_ih, d_bias_hh)


def _over_sequences(kernel: Any, problem: Scan, candidate: str, *tensors: Tensor) -> None:
    """Cuts the sequences into parts of about equal work, each in one direction, and deals those out to threads."""
    directions, count, _ = problem.start.shape
    lengths, offsets = problem.timetable()
    work_before = np.concatenate([[0], lengths.cumsum()]) * _row_work(problem.weight_hh)
    total = int(work_before[-1])

    for_the_cache = math.ceil(count / BLOCK)
    for_the_threads = _count_parts(directions * total) // directions // PARTS_PER_THREAD
    pieces = max(for_the_cache, for_the_threads, 1)
    cuts = np.searchsorted(work_before, np.arange(pieces + 1) * total // pieces)
    parts = np.array([(direction, *span) for direction in range(directions) for span in pairwise(cuts)])

    part_work = work_before[parts[:, 2]] - work_before[parts[:, 1]]
    work = np.concatenate([[0], part_work.cumsum()])
    run_rows(kernel, work, _form(problem.start, candidate), parts, offsets, (directions, count), addresses_of(*tensors))


def scan(problem: Scan, candidate: str) -> Trace:
    trace = Trace.empty(problem)
    zeros = problem.start.new_zeros(problem.start.size(2))
    trace.final.copy_(problem.start)
    tensors = problem.a, in_panels(problem.weight_hh.mT), problem.bias_hh, *trace, zeros
    _over_sequences(numba_fused.scan, problem, candidate, *tensors)
    return trace


def scan_backward(
    problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> ProductGradients:
    gradients = ProductGradients(empty(*b.shape), empty(*b.shape), d_final.clone())
    tensors = problem.a, in_panels(problem.weight_hh), previous, b, d_states, *gradients, torch.empty_like(d_final)
    _over_sequences(numba_fused.scan_backward, problem, candidate, *tensors)
    return gradients

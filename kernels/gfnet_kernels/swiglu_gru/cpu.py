"""Runs the Numba kernels of the SwiGLU-GRU."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gfnet_kernels.matmul import BEATS_BLAS, PANEL, in_panels
from gfnet_kernels.memory import addresses_of, empty
from gfnet_kernels.plan import offsets_of
from gfnet_kernels.swiglu_gru import numba_fused, numba_gates
from gfnet_kernels.swiglu_gru.numba_fused import BLOCK, SLACK
from gfnet_kernels.swiglu_gru.problem import GATES, Scan, Slopes, Step, Trace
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
    return h.size(-1), GATES[candidate] == 4, candidate != "swiglu-unbounded"


def _evenly(count: int, work: int) -> range:
    return range(0, (count + 1) * max(1, work), max(1, work))


def _over_rows(kernel: Any, candidate: str, matrices: tuple[Tensor, ...], results: int) -> None:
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
    (rows, inputs), products = step.x.shape, len(step.bias_ih)
    results = [empty(*step.h.shape), empty(rows, products), empty(rows, products)]
    read = *step[:2], in_panels(step.weight_ih.T), in_panels(step.weight_hh.T), *step[4:]
    arguments = _form(step.h, candidate), inputs, addresses_of(*read), addresses_of(*results)
    run_rows(numba_fused.cell, _evenly(rows, _row_work(*step[2:4])), *arguments)
    return results


def cell_backward(step: Step, candidate: str, products: list[Tensor], upstream: Tensor) -> Step:
    (rows, inputs), (outputs, width), work = step.x.shape, step.weight_hh.shape, 2 * _row_work(*step[2:4])
    count = _count_parts(rows * work)
    parts = np.arange(count + 1) * rows // count
    sums = empty(count, outputs * (inputs + width + 2)).zero_()
    results = empty(rows, inputs), empty(rows, width), sums, empty(count * BLOCK, 2 * outputs + SLACK)
    read = *step[:2], in_panels(step.weight_ih), in_panels(step.weight_hh), *products, upstream, sums.new_zeros(inputs)
    arguments = _form(step.h, candidate), parts, inputs, addresses_of(*read), addresses_of(*results)
    run_rows(numba_fused.cell_backward, parts * work, *arguments)
    d_ih, d_bias_ih, d_hh, d_bias_hh = (
        own.sum(0) for own in sums.split([outputs * n for n in (inputs, 1, width, 1)], 1)
    )
    return Step(*results[:2], d_ih.view(outputs, inputs), d_hh.view(outputs, width), d_bias_ih, d_bias_hh)


def _over_sequences(kernel: Any, problem: Scan, candidate: str, *tensors: Tensor) -> None:
    (directions, count, _), offsets = problem.start.shape, offsets_of(problem.batch_sizes).numpy()
    lengths = np.searchsorted(-problem.batch_sizes.numpy(), -np.arange(count))
    before = np.concatenate([[0], lengths.cumsum()]) * _row_work(problem.weight_hh)
    pieces = max(-(-count // BLOCK), _count_parts(directions * int(before[-1])) // directions // PARTS_PER_THREAD, 1)
    cuts = np.searchsorted(before, np.arange(pieces + 1) * before[-1] // pieces)
    parts = np.array([(direction, *span) for direction in range(directions) for span in pairwise(cuts)])
    work = np.concatenate([[0], (before[parts[:, 2]] - before[parts[:, 1]]).cumsum()])
    run_rows(kernel, work, _form(problem.start, candidate), parts, offsets, (directions, count), addresses_of(*tensors))


def scan(problem: Scan, candidate: str) -> Trace:
    trace, zeros = Trace.empty(problem), problem.start.new_zeros(problem.start.size(2))
    trace.final.copy_(problem.start)
    tensors = problem.a, in_panels(problem.weight_hh.mT), problem.bias_hh, *trace, zeros
    _over_sequences(numba_fused.scan, problem, candidate, *tensors)
    return trace


def scan_backward(
    problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> Slopes:
    d = Slopes(empty(*b.shape), empty(*b.shape), d_final.clone())
    tensors = problem.a, in_panels(problem.weight_hh), previous, b, d_states, *d, torch.empty_like(d_final)
    _over_sequences(numba_fused.scan_backward, problem, candidate, *tensors)
    return d

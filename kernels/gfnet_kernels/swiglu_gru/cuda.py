"""Launches the Triton kernels of the SwiGLU-GRU."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2
from triton.runtime import driver

from gfnet_kernels import launching
from gfnet_kernels.plan import offsets_of
from gfnet_kernels.swiglu_gru import triton_cell, triton_gates, triton_scan
from gfnet_kernels.swiglu_gru.problem import GATES, Scan, Slopes, Step, Trace
from gfnet_kernels.swiglu_gru.stepwise import through_products

WIDEST_CELL = 256  # past this the products dominate, and cuBLAS is better at them
WIDEST_SCAN = 128  # past this the weights do not fit on one multiprocessor
NARROWEST_DOT = 16
KEEPS_PRODUCTS = False  # memory is the limit here, so the backward pass redoes them


def fuses_cell(step: Step) -> bool:
    return step.h.size(1) <= WIDEST_CELL


def fuses_scan(width: int) -> bool:
    return width <= WIDEST_SCAN


@cache
def shared_memory(device: torch.device) -> int:
    """The bytes that a program may have. The interpreter sets no limit."""
    if device.type != "cuda":
        return 2**30
    return driver.active.utils.get_device_properties(device.index)["max_shared_mem"]


def _constants(kernel: Any, h: Tensor, candidate: str) -> dict[str, Any]:
    cell = {"W": h.size(-1), "GATES": GATES[candidate], "BOUNDED": candidate != "swiglu-unbounded"}
    return cell | launching.tuned(kernel, h.dtype, h.size(-1))


def _over_elements(kernel: Any, candidate: str, matrices: tuple[Tensor, ...]) -> None:
    (rows, width), constants = matrices[2].shape, _constants(kernel, matrices[2], candidate)
    grid = cdiv(rows, constants["BLOCK_M"]), cdiv(width, constants["BLOCK_N"])
    launching.launch(kernel, grid, *matrices, rows, STRIDES=tuple(each.stride(0) for each in matrices), **constants)


def gate(candidate: str, *matrices: Tensor) -> None:
    _over_elements(triton_gates.gate, candidate, matrices)


def gate_backward(candidate: str, *matrices: Tensor) -> None:
    _over_elements(triton_gates.gate_backward, candidate, matrices)


def _over_tiles(kernel: Any, step: Step, constants: dict[str, Any], *results: Tensor) -> None:
    rows, width = step.h.shape
    grid = (cdiv(rows, constants["BLOCK_M"]) * cdiv(width, constants["BLOCK_N"]),)
    launching.launch(kernel, grid, *step, *results, rows, X=step.x.size(1), **constants)


def cell(step: Step, candidate: str) -> list[Tensor]:
    state = torch.empty_like(step.h)
    _over_tiles(triton_cell.cell, step, _constants(triton_cell.cell, step.h, candidate), state)
    return [state]


def cell_backward(step: Step, candidate: str, kept: list[Tensor], upstream: Tensor) -> Step:
    constants, products = _constants(triton_cell.cell_backward, step.h, candidate), (len(step.h), len(step.bias_ih))
    d = Slopes(step.h.new_empty(products), step.h.new_empty(products), torch.empty_like(step.h))
    d_biases = step.h.new_empty(cdiv(products[0], constants["BLOCK_M"]), 2, products[1], dtype=torch.float32)
    _over_tiles(triton_cell.cell_backward, step, constants, upstream, *d, d_biases)
    return through_products(step, d, *(sums.to(upstream.dtype, copy=True) for sums in d_biases.sum(0)))


def _timetable(problem: Scan) -> tuple[Tensor, ...]:
    """Each step's first row and each sequence's length. Equal lengths need no copy, so CUDA graphs work."""
    sizes, device, count = problem.batch_sizes, problem.a.device, problem.start.size(1)
    if sizes[-1] == count:
        return torch.arange(len(sizes), device=device) * count, torch.full((count,), len(sizes), device=device)
    lengths = torch.searchsorted(-sizes, -torch.arange(count))
    return offsets_of(sizes).to(device, non_blocking=True), lengths.to(device, non_blocking=True)


def _over_sequences(kernel: Any, problem: Scan, candidate: str, *tensors: Tensor) -> None:
    (directions, count, width), constants = problem.start.shape, _constants(kernel, problem.start, candidate)
    grid, block_w = (cdiv(count, constants["BLOCK_M"]), directions), max(NARROWEST_DOT, next_power_of_2(width))
    resident = problem.a.itemsize == 2 and (GATES[candidate] + 1) * 2 * block_w**2 <= shared_memory(problem.a.device)
    constants |= {"BLOCK_W": block_w, "RESIDENT": resident}
    launching.launch(kernel, grid, *tensors, *_timetable(problem), count, **constants)


def scan(problem: Scan, candidate: str) -> Trace:
    trace = Trace.empty(problem)
    _over_sequences(triton_scan.scan, problem, candidate, *problem[:4], *trace)
    return trace


def scan_backward(
    problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> Slopes:
    d = Slopes(torch.empty_like(b), torch.empty_like(b), d_final.to(torch.float32, copy=True))
    tensors = problem.a, problem.weight_hh, previous, b, d_states, *d
    _over_sequences(triton_scan.scan_backward, problem, candidate, *tensors)
    return d._replace(h=d.h.to(b.dtype))

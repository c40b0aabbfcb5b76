"""Launches the Triton kernels of the SwiGLU-GRU."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton.runtime import driver

from gfnet_kernels import launching
from gfnet_kernels.launching import count_blocks
from gfnet_kernels.swiglu_gru import triton_cell, triton_gates, triton_linear, triton_scan
from gfnet_kernels.swiglu_gru.problem import GATES, ProductGradients, Scan, Step, Trace

WIDEST_CELL = 256  # past this the products dominate, and cuBLAS is better at them
WIDEST_RESIDENT_CELL = 128  # past this a block of the weights leaves no room on the chip for the rows
RESIDENT_CELL_MEMORY = 227 * 1024  # the shared memory that the table's resident entries assume
WIDEST_SCAN = 128  # past this the weights do not fit on one multiprocessor
NARROWEST_DOT = 16
VECTOR = 8  # 16-bit numbers in the widest load; rows of other lengths are read one number at a time
KEEPS_PRODUCTS = False  # memory is the limit here, so the backward pass redoes them

# An H100's. It is fixed because the order of the weights' sums follows from it, and should be the same on any card.
MULTIPROCESSORS = 132
FEWEST_ROWS_A_SHARE = 512
SHARES_TILE = {"BLOCK_M": 8, "BLOCK_N": 1024, "num_warps": 8}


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


@cache
def _form(width: int, dtype: torch.dtype, candidate: str) -> dict[str, Any]:
    """The constants that the gates' arithmetic takes."""
    bounded = candidate != "swiglu-unbounded"
    return {"W": width, "GATES": GATES[candidate], "BOUNDED": bounded, "ROUGH": dtype == torch.bfloat16}


def _over_elements(kernel: Any, candidate: str, matrices: tuple[Tensor, ...]) -> None:
    h = matrices[2]
    rows, width = h.shape
    settings = launching.tuned(kernel.__name__, h.dtype, width)
    programs = count_blocks(rows, settings["BLOCK_M"]) * count_blocks(width, settings["BLOCK_N"])
    strides = tuple(matrix.stride(0) for matrix in matrices)
    form = _form(width, h.dtype, candidate)
    launching.launch(kernel, (programs,), *matrices, rows, STRIDES=strides, **form, **settings)


def gate(candidate: str, *matrices: Tensor) -> None:
    """From a, b and h, writes the next state."""
    _over_elements(triton_gates.gate, candidate, matrices)


def gate_backward(candidate: str, *matrices: Tensor) -> None:
    """From a, b, h and the next state's gradient, writes the fields of `ProductGradients`."""
    _over_elements(triton_gates.gate_backward, candidate, matrices)


def _over_tiles(kernel: Any, step: Step, candidate: str, *results: Tensor) -> None:
    rows, width = step.h.shape
    inputs = step.x.size(1)
    dtype = step.h.dtype
    resident = (
        dtype.itemsize == 2
        and max(inputs, width) <= WIDEST_RESIDENT_CELL
        and inputs % VECTOR == width % VECTOR == 0
        and shared_memory(step.h.device) >= RESIDENT_CELL_MEMORY
    )
    if resident:
        settings = launching.tuned(f"{kernel.__name__}.resident", dtype, width) | {"BLOCK_K": WIDEST_RESIDENT_CELL}
    else:
        settings = launching.tuned(kernel.__name__, dtype, width)
    column_blocks = count_blocks(width, settings["BLOCK_N"])
    row_blocks = count_blocks(rows, settings["BLOCK_M"])
    if resident:
        programs = settings.pop("occupancy") * MULTIPROCESSORS
        row_blocks = min(row_blocks, max(1, programs // column_blocks))
    form = _form(width, dtype, candidate)
    grid = (row_blocks * column_blocks,)
    launching.launch(kernel, grid, *step, *results, rows, X=inputs, RESIDENT=resident, **form, **settings)


def cell(step: Step, candidate: str) -> list[Tensor]:
    state = torch.empty_like(step.h)
    _over_tiles(triton_cell.cell, step, candidate, state)
    return [state]


def cell_backward(step: Step, candidate: str, kept: list[Tensor], upstream: Tensor) -> Step:
    """The gradients of a cell's inputs. `kept` is empty, as the products are computed again."""
    rows, width = step.h.shape
    gates = GATES[candidate]
    d_products = step.h.new_empty(rows, (2 * gates - 2) * width)
    d_h = torch.empty_like(step.h)
    _over_tiles(triton_cell.cell_backward, step, candidate, upstream, d_products, d_h)

    sizes = {"X": step.x.size(1), "W": width, "GATES": gates}
    d_parameters = _parameter_gradients(step, d_products, sizes)

    d_x = torch.empty_like(step.x)
    settings = launching.tuned("input_gradients", step.h.dtype, width)
    grid = (count_blocks(rows, settings["BLOCK_M"]) * _count_column_blocks(sizes, settings),)
    arguments = d_products, step.weight_ih, step.weight_hh, d_x, d_h, rows
    launching.launch(triton_linear.input_gradients, grid, *arguments, **sizes, **settings)
    return Step(d_x, d_h, *d_parameters)


def _count_column_blocks(sizes: dict[str, int], settings: dict[str, int]) -> int:
    return count_blocks(sizes["X"], settings["BLOCK_N"]) + count_blocks(sizes["W"], settings["BLOCK_N"])


def _parameter_gradients(step: Step, d_products: Tensor, sizes: dict[str, int]) -> list[Tensor]:
    """The weights are too small to fill a GPU, so programs sum shares of the rows, and a second kernel adds those."""
    rows, width = step.h.shape
    settings = dict(launching.tuned("weight_gradients", step.h.dtype, width))
    product_blocks = sizes["GATES"] * count_blocks(width, settings["BLOCK_M"])
    column_blocks = _count_column_blocks(sizes, settings)
    most_shares = settings.pop("occupancy") * MULTIPROCESSORS // (product_blocks * column_blocks)
    count = max(1, min(most_shares, rows // FEWEST_ROWS_A_SHARE))
    size = sizes["GATES"] * width * (sizes["X"] + width + 2)
    shares = step.h.new_empty(count, size, dtype=torch.float32)
    grid = product_blocks, column_blocks, count
    arguments = d_products, step.x, step.h, shares, rows
    launching.launch(triton_linear.weight_gradients, grid, *arguments, **sizes, **settings)

    gradients = [torch.empty_like(parameter) for parameter in step[2:]]
    programs = count_blocks(size, SHARES_TILE["BLOCK_N"])
    launching.launch(triton_linear.add_shares, (programs,), shares, *gradients, count, **sizes, **SHARES_TILE)
    return gradients


def _timetable(problem: Scan) -> Tensor:
    """Each sequence's length, and then each step's first row, on the device. The host waits for nothing."""
    device = problem.a.device
    count = problem.start.size(1)
    steps = problem.batch_sizes.size(0)
    if steps * count == problem.a.size(0):  # equal lengths need no copy, so CUDA graphs work
        lengths = torch.full((count,), steps, device=device)
        return torch.cat([lengths, torch.arange(steps, device=device) * count])
    timetable = torch.from_numpy(np.concatenate(problem.timetable()))
    if device.type == "cuda":
        timetable = timetable.pin_memory()
    return timetable.to(device, non_blocking=True)


def _over_sequences(kernel: Any, problem: Scan, candidate: str, *tensors: Tensor) -> None:
    directions, count, width = problem.start.shape
    dtype = problem.start.dtype
    settings = launching.tuned(kernel.__name__, dtype, width)
    per_program = max(1, min(settings["BLOCK_M"], count_blocks(directions * count, MULTIPROCESSORS)))
    block_w = max(NARROWEST_DOT, 1 << (width - 1).bit_length())
    resident_bytes = (GATES[candidate] + 1) * block_w**2 * dtype.itemsize
    resident = dtype.itemsize == 2 and resident_bytes <= shared_memory(problem.a.device)
    launching.launch(
        kernel,
        (count_blocks(count, per_program), directions),
        *tensors,
        _timetable(problem),
        count,
        per_program,
        BLOCK_W=block_w,
        RESIDENT=resident,
        **_form(width, dtype, candidate),
        **settings,
    )


def scan(problem: Scan, candidate: str) -> Trace:
    trace = Trace.empty(problem)
    _over_sequences(triton_scan.scan, problem, candidate, *problem[:4], *trace)
    return trace


def scan_backward(
    problem: Scan, candidate: str, previous: Tensor, b: Tensor, d_states: Tensor, d_final: Tensor
) -> ProductGradients:
    d_a = torch.empty_like(b)
    d_b = torch.empty_like(b)
    d_h = d_final.to(torch.float32, copy=True)
    tensors = problem.a, problem.weight_hh, previous, b, d_states, d_a, d_b, d_h
    _over_sequences(triton_scan.scan_backward, problem, candidate, *tensors)
    return ProductGradients(d_a, d_b, d_h.to(b.dtype))

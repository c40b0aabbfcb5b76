"""Plans a graph's work where its tensors are. On a GPU that makes the host wait for nothing."""

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.planning import CHUNK_EDGES, Rows, plan_rows_on_host
from gfnet_kernels.tracing import opaque


def plan_rows_on_device(rows: Tensor, neighbours: Tensor, count: int, chunked: bool) -> Rows:
    """Groups the edges by `rows`, whose values must lie in [0, count). It equals `plan_rows_on_host`."""
    sorted_rows, order = rows.sort(stable=True)
    every_row = torch.arange(count + 1, dtype=rows.dtype, device=rows.device)
    offsets = torch.searchsorted(sorted_rows, every_row, out_int32=True)
    chunk_rows = functional.pad(sorted_rows[::CHUNK_EDGES], (0, 1)) if chunked else rows.new_empty(0)
    return Rows(offsets, neighbours.index_select(0, order), order.int(), chunk_rows)


def _shapes(rows: Tensor, neighbours: Tensor, count: int, chunked: bool) -> list[Tensor]:
    edges = rows.size(0)
    chunks = (edges + CHUNK_EDGES - 1) // CHUNK_EDGES + 1 if chunked else 0
    return [rows.new_empty(size) for size in (count + 1, edges, edges, chunks)]


@opaque(_shapes)
def plan_rows(rows: Tensor, neighbours: Tensor, count: int, chunked: bool) -> list[Tensor]:
    """The fields of `Rows`. On a CPU a counting sort is many times quicker than torch's."""
    if rows.is_cpu:
        return [
            torch.from_numpy(array) for array in plan_rows_on_host(rows.numpy(), neighbours.numpy(), count, chunked)
        ]
    return list(plan_rows_on_device(rows, neighbours, count, chunked))

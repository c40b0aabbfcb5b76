"""The public operators: argument checks, dtypes and the choice of implementation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.dispatch import Implementation, check_tensor, resolve
from gfnet_kernels.swiglu_gru import reference
from gfnet_kernels.swiglu_gru.problem import Candidate, Scan, Step, count_gates
from gfnet_kernels.swiglu_gru.wiring import FusedCell, FusedScan, no_autocast
from gfnet_kernels.tracing import opaque


class Weights(NamedTuple):
    """As in `torch.nn.GRUCell`, with the gates in the order r, z, p, q."""

    weight_ih: Tensor  # [G·W, X]
    weight_hh: Tensor  # [G·W, W]
    bias_ih: Tensor | None = None  # [G·W]
    bias_hh: Tensor | None = None


def _checked(x: Tensor, weights: Weights, candidate: str) -> list[Tensor]:
    """The weights, with zeros for a missing bias."""
    if weights.weight_ih.dim() != 2 or weights.weight_hh.dim() != 2 or 0 in (*weights[0].shape, *weights[1].shape):
        raise ValueError("weight_ih and weight_hh must be matrices, and not empty")
    inputs, width = weights.weight_ih.size(1), weights.weight_hh.size(1)
    products = count_gates(candidate) * width
    whole = [weights.weight_hh.new_zeros(products) if tensor is None else tensor for tensor in weights]
    shapes = (products, inputs), (products, width), (products,), (products,)
    for name, tensor, shape in zip(Weights._fields, whole, shapes, strict=True):
        check_tensor(name, tensor, shape, x.device)
    check_tensor("the input", x, (*x.shape[:1], inputs), x.device)
    return whole


def _cast(tensors: list[Tensor], asked: str | None) -> tuple[str, torch.dtype, list[Tensor]]:
    """The implementation, the dtype of the result, and the tensors as that implementation reads them."""
    device, dtype = tensors[0].device, tensors[0].dtype
    if torch.is_autocast_enabled(device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
    elif others := [tensor.dtype for tensor in tensors if tensor.dtype != dtype]:
        raise TypeError(f"the input, the state and the weights must have one dtype, not {dtype} and {others[0]}")
    name = resolve(asked, device, dtype)
    working = torch.float32 if name == "numba" else dtype
    return name, dtype, [tensor.to(working).contiguous() for tensor in tensors]


def swiglu_gru_cell(
    x: Tensor,
    h: Tensor,
    weights: Weights,
    candidate: Candidate = "swiglu",
    implementation: Implementation | None = None,
) -> Tensor:
    """One step, from an input [rows, X] and a state [rows, W] to the next state.

        r = σ(W_r x + U_r h)          z = σ(W_z x + U_z h)
        p = W_p x + r ⊙ (U_p h)       q = W_q x + r ⊙ (U_q h)
        h' = (1 − z) ⊙ n + z ⊙ h

    The candidate n is tanh(SiLU(p) ⊙ q) for `swiglu`, SiLU(p) ⊙ q for `swiglu-unbounded`, and
    tanh(p) for `tanh`.
    """
    parameters = _checked(x, weights, candidate)
    check_tensor("the state", h, (x.size(0), weights.weight_hh.size(1)), x.device)
    name, dtype, inputs = _cast([x, h, *parameters], implementation)
    with no_autocast(x.device):
        state = (
            reference.cell(Step(*inputs), candidate)
            if name == "reference"
            else FusedCell.apply(name, candidate, *inputs)
        )
    return state.to(dtype)


@opaque(lambda batch_sizes, *_: torch.empty_like(batch_sizes), syncs=True)
def _checked_batch_sizes(batch_sizes: Tensor, rows: int, sequences: int) -> Tensor:
    if not batch_sizes.is_cpu or batch_sizes.dtype != torch.int64 or batch_sizes.dim() != 1:
        raise TypeError("batch_sizes must be an int64 vector on the CPU")
    sizes = batch_sizes.tolist()
    if sizes[:1] != [sequences] or sum(sizes) != rows or sizes[-1] < 0 or sizes != sorted(sizes, reverse=True):
        raise ValueError(f"batch_sizes must fall from the state's {sequences} sequences and add up to {rows} rows")
    return batch_sizes.clone()


def swiglu_gru_scan(
    x: Tensor,
    batch_sizes: Tensor,
    start: Tensor,
    weights: Sequence[Weights],
    candidate: Candidate = "swiglu",
    implementation: Implementation | None = None,
) -> tuple[Tensor, Tensor]:
    """Runs the cell along packed sequences: forwards, and with a second set of weights backwards too.

    Args:
        x: [rows, X], the `data` of a `PackedSequence`.
        batch_sizes: its `batch_sizes`.
        start: [directions, sequences, W], the first states, longest sequence first.

    Returns:
        Every state, [rows, directions · W], and the final ones in the shape of `start`.
    """
    if len(weights) not in (1, 2):
        raise ValueError(f"there must be weights for one or two directions, not {len(weights)}")
    parameters = [torch.stack(each) for each in zip(*(_checked(x, own, candidate) for own in weights), strict=True)]
    check_tensor("the state", start, (len(weights), *start.shape[1:2], parameters[1].size(2)), x.device)
    batch_sizes = _checked_batch_sizes(batch_sizes, x.size(0), start.size(1))
    name, dtype, (x, start, weight_ih, weight_hh, bias_ih, bias_hh) = _cast([x, start, *parameters], implementation)
    with no_autocast(x.device):
        a = functional.linear(x, weight_ih.flatten(0, 1), bias_ih.flatten()).unflatten(1, bias_ih.shape)
        problem = Scan(a, start, weight_hh, bias_hh, batch_sizes)
        states, final = (
            reference.scan(problem, candidate) if name == "reference" else FusedScan.apply(name, candidate, *problem)
        )
    return states.flatten(1).to(dtype), final.to(dtype)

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
    """As in `torch.nn.GRUCell`, with the gates in the order r, z, p, q.

    G is the number of gates: 3 for the candidate `tanh`, and otherwise 4. X and W are the widths of the
    input and of the state.
    """

    weight_ih: Tensor  # [G·W, X]
    weight_hh: Tensor  # [G·W, W]
    bias_ih: Tensor | None = None  # [G·W]
    bias_hh: Tensor | None = None


def _checked(x: Tensor, weights: Weights, candidate: str) -> list[Tensor]:
    """The weights, with zeros for a missing bias. Raises unless they fit each other and the input."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    if weight_ih.dim() != 2 or weight_hh.dim() != 2 or weight_ih.numel() == 0 or weight_hh.numel() == 0:
        raise ValueError("weight_ih and weight_hh must be matrices, and not empty")
    device = x.device
    inputs = weight_ih.size(1)
    width = weight_hh.size(1)
    products = count_gates(candidate) * width
    if bias_ih is None:
        bias_ih = weight_hh.new_zeros(products)
    if bias_hh is None:
        bias_hh = weight_hh.new_zeros(products)
    check_tensor("weight_ih", weight_ih, (products, inputs), device)
    check_tensor("weight_hh", weight_hh, (products, width), device)
    check_tensor("bias_ih", bias_ih, (products,), device)
    check_tensor("bias_hh", bias_hh, (products,), device)
    check_tensor("the input", x, (*x.shape[:1], inputs), device)
    return [weight_ih, weight_hh, bias_ih, bias_hh]


def _as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`Tensor.to` takes a microsecond even when it has nothing to do."""
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def _cast(tensors: list[Tensor], asked: str | None) -> tuple[str, torch.dtype, list[Tensor]]:
    """The implementation, the dtype of the result, and the tensors as that implementation reads them."""
    device = tensors[0].device
    dtype = tensors[0].dtype
    if torch.is_autocast_enabled(device.type) and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
    elif others := [tensor.dtype for tensor in tensors if tensor.dtype != dtype]:
        raise TypeError(f"the input, the state and the weights must have one dtype, not {dtype} and {others[0]}")
    name = resolve(asked, device, dtype)
    working = torch.float32 if name == "numba" else dtype
    return name, dtype, [_as(tensor, working).contiguous() for tensor in tensors]


def swiglu_gru_cell(
    x: Tensor,
    h: Tensor,
    weights: Weights,
    candidate: Candidate = "swiglu",
    implementation: Implementation | None = None,
) -> Tensor:
    """One step, from an input and a state to the next state.

        r = σ(W_r x + U_r h)          z = σ(W_z x + U_z h)
        p = W_p x + r ⊙ (U_p h)       q = W_q x + r ⊙ (U_q h)
        h' = (1 − z) ⊙ n + z ⊙ h

    Args:
        x: the input, [rows, X].
        h: the state, [rows, W].
        weights: the matrices W and U, and their biases.
        candidate: n is tanh(SiLU(p) ⊙ q) for `swiglu`, SiLU(p) ⊙ q for `swiglu-unbounded`, and tanh(p) for `tanh`.
        implementation: overrides `choose_implementation`.

    Returns:
        h', [rows, W].

    Example:
        >>> weights = Weights(torch.randn(4 * 32, 16), torch.randn(4 * 32, 32))
        >>> swiglu_gru_cell(torch.randn(5, 16), torch.zeros(5, 32), weights).shape
        torch.Size([5, 32])
    """
    parameters = _checked(x, weights, candidate)
    check_tensor("the state", h, (x.size(0), weights.weight_hh.size(1)), x.device)
    name, dtype, inputs = _cast([x, h, *parameters], implementation)
    with no_autocast(x.device):
        if name == "reference":
            return reference.cell(Step(*inputs), candidate)
        return _as(FusedCell.apply(name, candidate, *inputs), dtype)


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
        weights: those of each direction.
        candidate: as in `swiglu_gru_cell`.
        implementation: overrides `choose_implementation`.

    Returns:
        Every state, [rows, directions · W], and the final ones in the shape of `start`.

    Example:
        >>> weights = [Weights(torch.randn(4 * 32, 16), torch.randn(4 * 32, 32))]
        >>> states, final = swiglu_gru_scan(torch.randn(3, 16), torch.tensor([2, 1]), torch.zeros(1, 2, 32), weights)
        >>> states.shape, final.shape
        (torch.Size([3, 32]), torch.Size([1, 2, 32]))
    """
    if len(weights) not in (1, 2):
        raise ValueError(f"there must be weights for one or two directions, not {len(weights)}")
    directions = [_checked(x, direction, candidate) for direction in weights]
    parameters = [torch.stack(tensors) for tensors in zip(*directions, strict=True)]
    check_tensor("the state", start, (len(weights), *start.shape[1:2], weights[0].weight_hh.size(1)), x.device)
    if not torch.compiler.is_exporting():  # an exported program should hold only torch's own operators
        batch_sizes = _checked_batch_sizes(batch_sizes, x.size(0), start.size(1))
    name, dtype, inputs = _cast([x, start, *parameters], implementation)
    x, start, weight_ih, weight_hh, bias_ih, bias_hh = inputs
    with no_autocast(x.device):
        products = functional.linear(x, weight_ih.flatten(0, 1), bias_ih.flatten())
        problem = Scan(products.unflatten(1, bias_ih.shape), start, weight_hh, bias_hh, batch_sizes)
        if name == "reference":
            states, final = reference.scan(problem, candidate)
        else:
            states, final = FusedScan.apply(name, candidate, *problem)
    return _as(states.flatten(1), dtype), _as(final, dtype)

"""Measures how far a result lies from the fp64 reference, for the tests, the tuner and `gfnet doctor`."""

import copy
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}  # twice this for gradients
ROW_ALLOWANCE = 5


def error(actual: Tensor, expected: Tensor) -> float:
    """The relative RMS error overall or, if larger, the worst row's over `ROW_ALLOWANCE`. NaN gives infinity."""
    if actual.shape != expected.shape:
        raise ValueError(f"expected shape {list(expected.shape)}, not {list(actual.shape)}")
    if not expected.numel():
        return 0.0
    actual = actual.detach().double()
    expected = expected.detach().double()
    row_errors = (actual - expected).reshape(len(expected), -1).square().mean(1)
    row_squares = expected.reshape(len(expected), -1).square().mean(1)
    # A softmax over one edge has a zero gradient, which leaves no scale to be relative to.
    scale = row_squares.mean() if row_squares.mean() > 1e-12 else 1.0
    overall = row_errors.mean() / scale
    worst_row = (row_errors / (row_squares + scale)).max()
    worst = torch.maximum(overall, worst_row / ROW_ALLOWANCE**2)
    return float(worst.sqrt().nan_to_num(torch.inf, torch.inf))


def results(layer: nn.Module, inputs: Sequence[Tensor], call: Callable[..., Tensor]) -> dict[str, Tensor]:
    """`call(layer, *inputs)` and its gradients, under fixed seeds and in the layer's dtype."""
    parameters = {name: parameter for name, parameter in layer.named_parameters() if parameter.requires_grad}
    like = next(iter(parameters.values()))
    arguments = [x.detach().to(like).requires_grad_() for x in inputs]
    leaves = {f"input {number}": x for number, x in enumerate(arguments)} | parameters
    torch.manual_seed(0)
    output = call(layer, *arguments)
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output)
    gradients = torch.autograd.grad(output, list(leaves.values()), upstream, materialize_grads=True)
    return {"output": output.detach(), **dict(zip(leaves, gradients, strict=True))}


def shares_of_tolerance(
    layer: nn.Module, inputs: Sequence[Tensor], call: Callable[..., Tensor], oracle: nn.Module | None = None
) -> dict[str, float]:
    """The error of the output and of each gradient over its limit, so that 1 or less passes.

    The oracle is by default the layer itself, in fp64 and on the reference implementation.
    """
    dtype = next(layer.parameters()).dtype
    if oracle is None:
        oracle = copy.deepcopy(layer)
        oracle.implementation = None  # type: ignore[assignment]
    inputs = [x.to(dtype) for x in inputs]
    actual = results(layer, inputs, call)
    expected = results(oracle.double(), inputs, call)
    limits = {name: TOLERANCE[dtype] * (1 if name == "output" else 2) for name in actual}
    return {name: error(actual[name], expected[name]) / limit for name, limit in limits.items()}

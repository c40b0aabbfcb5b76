"""The Triton kernels of a BERT layer against plain PyTorch in fp64. Without a GPU they run in the interpreter."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from gfnet_kernels import launching
from gfnet_kernels.parity import TOLERANCE, error

pytest.importorskip("triton")

from gfnet_kernels.transformer import cuda, triton_dropout

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
DTYPES = [torch.float16, torch.bfloat16] if ON_GPU else [torch.float16]  # the interpreter cannot compute in bf16


def draw(rows, columns, probability, device=DEVICE):
    if not probability:
        return cuda.Draws()
    numbers = [torch.empty(shape, dtype=torch.int32, device=device).random_() for shape in (rows, columns)]
    return cuda.Draws(*numbers, probability)


def mask_of(draws):
    """0 or 1 / (1 − p) for each row and column."""
    if draws.rows is None:
        return 1.0
    hashes = (draws.rows[..., :, None] ^ draws.columns[..., None, :]) * triton_dropout.MULTIPLIER.value
    return (hashes >= draws.constants["THRESHOLD"]).double() / (1 - draws.probability)


def spans_of(lengths, tokens):
    spans = np.zeros((tokens, 2), np.int32)
    spans[: sum(lengths), 0] = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
    spans[: sum(lengths), 1] = np.repeat(lengths, lengths)
    return torch.tensor(spans, device=DEVICE)


def exact(*tensors):
    return [tensor.double().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("lengths", "tokens", "head_width", "probability"),
    [([150, 7, 7, 1, 30], 320, 64, 0.1), ([1, 63, 64], 128, 32, 0.0), ([3, 70], 128, 16, 0.5)],
)
def test_attention(lengths, tokens, head_width, probability, dtype):
    heads = 2
    qkv = torch.randn(tokens, 3 * heads * head_width, device=DEVICE).to(dtype)
    upstream = torch.randn(tokens, heads * head_width, device=DEVICE).to(dtype)
    spans = spans_of(lengths, tokens)
    draws = draw((heads, tokens), (heads, tokens), probability)
    attended = cuda.attend(qkv, spans, heads, draws)
    d_qkv = cuda.attend_backward(upstream, qkv, spans, draws, attended)

    [leaf] = exact(qkv)
    q, k, v = leaf.view(tokens, 3, heads, head_width).permute(1, 2, 0, 3)
    blocks = [torch.ones(length, length) for length in lengths]
    allowed = torch.block_diag(*blocks, torch.zeros(2 * [tokens - sum(lengths)])).to(DEVICE).bool()
    weights = (q @ k.mT / head_width**0.5).masked_fill(~allowed, -1e9).softmax(-1) * allowed
    expected = ((weights * mask_of(draws)) @ v).transpose(0, 1).flatten(1)
    expected.backward(upstream.double())
    assert error(attended.output, expected) <= TOLERANCE[dtype]
    assert max(map(error, d_qkv.chunk(3, 1), leaf.grad.chunk(3, 1))) <= 2 * TOLERANCE[dtype]


def test_attention_refuses_a_row_that_ends_within_a_block():
    with pytest.raises(ValueError, match="multiple of 64"):
        cuda.attend(torch.zeros(65, 48, device=DEVICE), spans_of([65], 65), 1, cuda.Draws())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "probability"), [(768, 0.1), (48, 0.0)])
def test_dropout_residual_and_norm(width, probability, dtype):
    branch, residual, upstream = (torch.randn(3, 64, width, device=DEVICE) + 0.5).to(dtype)
    weight, bias = torch.randn(2, width, device=DEVICE)
    draws = draw(64, width, probability)
    normalised = cuda.add_norm(branch, residual, weight, bias, 1e-5, draws, save=True)
    d_branch, d_residual, sums = cuda.add_norm_backward(upstream, weight, draws, normalised)

    leaves = exact(branch, residual, torch.zeros_like(bias), weight, bias)
    summed = leaves[1] + (leaves[0] + leaves[2]) * mask_of(draws)
    expected = functional.layer_norm(summed, [width], leaves[3], leaves[4], 1e-5)
    gradients = torch.autograd.grad(expected, leaves, upstream.double())
    assert error(normalised.output, expected) <= TOLERANCE[dtype]
    assert max(map(error, [d_branch, d_residual, *sums], gradients)) <= 2 * TOLERANCE[dtype]
    unsaved = cuda.add_norm(branch, residual, weight, bias, 1e-5, draws, save=False)
    assert error(unsaved.output, expected) <= TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gradient_of_gelu(dtype):
    inputs, gradient = (3 * torch.randn(2, 64, 336, device=DEVICE)).to(dtype)
    [leaf] = exact(inputs)
    functional.gelu(leaf).backward(gradient.double())
    sums = cuda.gelu_backward_(gradient, inputs)
    assert error(gradient, leaf.grad) <= TOLERANCE[dtype]
    assert error(sums, leaf.grad.sum(0)) <= TOLERANCE[dtype]


def test_masks_drop_their_share_and_neither_rows_nor_columns_are_correlated():
    dropped = (mask_of(draw(1024, 1024, 0.1)) == 0).double()
    assert abs(dropped.mean() - 0.1) < 0.002
    for samples in (dropped, dropped.T):
        correlations = torch.corrcoef(samples).fill_diagonal_(0)
        assert correlations.square().mean().sqrt() < 1.2 / 1024**0.5  # independent masks would give 1 / sqrt(1024)


def launch_all(tokens, probability):
    """Every kernel at BERT-base's sizes, for a `launching.launch` that does not run it."""
    states = torch.zeros(tokens, 768, dtype=torch.bfloat16)
    qkv = states.repeat(1, 3)
    spans = torch.zeros(tokens, 2, dtype=torch.int32)
    draws = draw(tokens, tokens, probability, "cpu")
    weight = torch.zeros(768)
    cuda.attend_backward(states, qkv, spans, draws, cuda.attend(qkv, spans, 12, draws))
    cuda.add_norm_backward(states, weight, draws, cuda.add_norm(states, states, weight, weight, 1e-5, draws, save=True))
    cuda.gelu_backward_(states.repeat(1, 4), states.repeat(1, 4))


def test_another_number_of_tokens_launches_the_same_kernels(monkeypatch):
    launches = []

    def record(kernel, grid, *tensors, **constants):
        launches[-1].append((kernel, constants, [tensor.dtype for tensor in tensors]))

    monkeypatch.setattr(launching, "launch", record)
    for tokens in (64, 448):
        launches.append([])
        launch_all(tokens, 0.1)
    assert launches[0] == launches[1] != []


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_fits_and_has_no_atomics(architecture):
    from tests.kernels.test_compilation import SHARED_MEMORY

    command = [sys.executable, "-m", "tests.kernels.test_transformer_cuda", str(architecture)]
    output = subprocess.check_output(command, env={**os.environ, "TRITON_INTERPRET": "0"}, text=True, timeout=600)
    builds = [json.loads(line) for line in output.splitlines()]
    assert {build["kernel"] for build in builds} == set(cuda.SETTINGS)
    for build in builds:
        assert not build["atomics"]
        assert build["shared"] <= SHARED_MEMORY[architecture]
        assert build["tensor_cores"] == build["kernel"].startswith("attention")
        assert architecture != 90 or not build["spilled"]


if __name__ == "__main__":
    from tests.kernels.test_compilation import compile_launch

    launching.launch = compile_launch
    launch_all(64, 0.1)

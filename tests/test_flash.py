"""Attention on a packed row, inside transformers' model. This needs only torch and transformers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet.data.ragged import Ragged
from gfnet.encoders.backends import Backend
from gfnet.encoders.batches import PackedRow
from gfnet.encoders.packing import attention_for
from gfnet.hardware.transfer import to_device
from gfnet_kernels.parity import TOLERANCE, error


def row_of(lengths, device):
    return to_device(PackedRow.of(Ragged.of([[0] * length for length in lengths])), torch.device(device))


def outputs_and_gradients(backend, row, tensors, dtype):
    *inputs, upstream = tensors
    leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
    output = attention_for(backend, row)(*leaves, 0.0, 0.125)
    return [output, *torch.autograd.grad(output, leaves, upstream.to(dtype))]


def test_the_flash_call_fits_torchs_operator():
    q = torch.empty(5, 2, 8, dtype=torch.bfloat16, device="meta", requires_grad=True)
    output = attention_for(Backend.FLASH, row_of([3, 2], "meta"))(q, q, q, 0.1, 0.5)
    assert output.shape == torch.autograd.grad(output.sum(), q)[0].shape == q.shape


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12))
def test_a_grid_keeps_its_sequences_apart_and_is_half_full(lengths):
    row = row_of(lengths, "cpu")
    tensors = torch.randn(4, sum(lengths), 2, 4, generator=torch.Generator().manual_seed(0))
    actual = outputs_and_gradients(Backend.GRID, row, tensors, torch.float64)
    torch.testing.assert_close(actual, outputs_and_gradients(Backend.RUNS, row, tensors, torch.float64))
    assert (row.grid.rows - 1) * row.grid.columns < 2 * sum(lengths)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backend", [Backend.FLASH, Backend.GRID])
def test_on_a_gpu_it_matches_dense_attention(backend, dtype):
    if torch.cuda.get_device_capability() < (8, 0) and (backend, dtype) != (Backend.GRID, torch.float16):
        pytest.skip("needs an Ampere card or newer")
    row = row_of([300, 7, 7, 1], "cuda")
    tensors = torch.randn(4, 315, 12, 64, device="cuda", dtype=dtype)
    actual = outputs_and_gradients(backend, row, tensors, dtype)
    expected = outputs_and_gradients(Backend.RUNS, row, tensors, torch.float64)
    assert max(map(error, actual, expected)) <= 2 * TOLERANCE[dtype]

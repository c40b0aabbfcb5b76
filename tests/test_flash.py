"""The packed encoders' attention on a GPU. This needs only torch and transformers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet.data.ragged import Ragged
from gfnet.encoders import packing
from gfnet_kernels.parity import TOLERANCE, error


def test_the_flash_call_fits_torchs_operator():
    meta = torch.device("meta")
    q = torch.empty(5, 2, 8, dtype=torch.bfloat16, device=meta, requires_grad=True)
    output = packing.attend_flash(q, q, q, packing.Pack.of(Ragged.of([[1, 2, 3], [4, 5]]), meta), 0.1, 0.5)
    assert output.shape == torch.autograd.grad(output.sum(), q)[0].shape == q.shape


def outputs_and_gradients(attend, pack, tensors, dtype):
    *inputs, upstream = tensors
    leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
    output = attend(*leaves, pack, 0.0, 0.125)
    return [output, *torch.autograd.grad(output, leaves, upstream.to(dtype))]


@given(st.lists(st.integers(1, 40), min_size=1, max_size=12))
def test_a_grid_keeps_its_sequences_apart_and_is_half_full(lengths):
    pack = packing.Pack.of(Ragged.of([[0] * length for length in lengths]), torch.device("cpu"))
    tensors = torch.randn(4, sum(lengths), 2, 4, generator=torch.Generator().manual_seed(0))
    actual = outputs_and_gradients(packing.attend_in_grid, pack, tensors, torch.float64)
    torch.testing.assert_close(actual, outputs_and_gradients(packing.attend_by_runs, pack, tensors, torch.float64))
    rows, _, width, _ = pack.grid.mask.shape
    assert (rows - 1) * width < 2 * sum(lengths)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("attend", [packing.attend_flash, packing.attend_in_grid])
def test_on_a_gpu_it_matches_dense_attention(attend, dtype):
    if torch.cuda.get_device_capability() < (8, 0) and (attend, dtype) != (packing.attend_in_grid, torch.float16):
        pytest.skip("needs an Ampere card or newer")
    pack = packing.Pack.of(Ragged.of([[0] * length for length in (300, 7, 7, 1)]), torch.device("cuda"))
    tensors = torch.randn(4, 315, 12, 64, device="cuda", dtype=dtype)
    actual = outputs_and_gradients(attend, pack, tensors, dtype)
    expected = outputs_and_gradients(packing.attend_by_runs, pack, tensors, torch.float64)
    assert max(map(error, actual, expected)) <= 2 * TOLERANCE[dtype]

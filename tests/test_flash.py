"""The packed encoders' attention on a GPU. This needs only torch and transformers."""

import pytest
import torch

from gfnet.encoders import packing
from gfnet.ragged import Ragged
from gfnet_kernels.parity import TOLERANCE, error


def test_the_flash_call_fits_torchs_operator():
    meta = torch.device("meta")
    q = torch.empty(5, 2, 8, dtype=torch.bfloat16, device=meta, requires_grad=True)
    output = packing.attend_flash(q, q, q, packing.Pack.of(Ragged.of([[1, 2, 3], [4, 5]]), meta), 0.1, 0.5)
    assert output.shape == torch.autograd.grad(output.sum(), q)[0].shape == q.shape


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_flash_matches_dense_attention():
    pack = packing.Pack.of(Ragged.of([[0] * length for length in (300, 7, 7, 1)]), torch.device("cuda"))
    *inputs, upstream = torch.randn(4, 315, 12, 64, device="cuda", dtype=torch.bfloat16)
    results = []
    for attend, dtype in [(packing.attend_flash, torch.bfloat16), (packing.attend_by_runs, torch.float64)]:
        leaves = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        output = attend(*leaves, pack, 0.0, 0.125)
        results.append([output, *torch.autograd.grad(output, leaves, upstream.to(dtype))])
    assert max(map(error, *results)) <= 2 * TOLERANCE[torch.bfloat16]

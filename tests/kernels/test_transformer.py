"""The int16 products, packed attention and dropout masks against torch in fp64."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gfnet_kernels.dropout import Dropout
from gfnet_kernels.parity import error
from gfnet_kernels.transformer import layer
from gfnet_kernels.transformer.attention import attend
from gfnet_kernels.transformer.linear import Int16Linear, multiply, pack_rows

sizes = st.sampled_from([64, 192, 448])
lengths = st.lists(st.integers(1, 70), min_size=1, max_size=4)


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    torch.manual_seed(0)


@given(st.integers(1, 300), sizes, sizes, st.sampled_from([1e-9, 1, 1e6]))
def test_a_linear_layer_and_its_gradients_keep_the_stated_error(rows, inputs, outputs, scale):
    linear, x, upstream = Int16Linear(inputs, outputs), scale * torch.randn(rows, inputs), torch.randn(rows, outputs)
    leaves = [x.requires_grad_(), linear.weight, linear.bias]
    actual, expected = linear(x), functional.linear(*(leaf.double() for leaf in leaves))
    pairs = zip(*([y, *torch.autograd.grad(y, leaves, upstream.to(y))] for y in (actual, expected)), strict=True)
    for (got, want), depth in zip(pairs, (inputs, outputs, rows, 1), strict=True):
        assert error(got, want) < 2e-5 * depth**0.5


def test_no_sum_overflows_and_zeros_and_nans_stay_in_their_rows():
    weight = torch.ones(64, 4096)
    x = torch.stack([weight[0], -weight[0], 0 * weight[0], torch.eye(1, 4096)[0], torch.nan * weight[0]])
    torch.testing.assert_close(multiply(x, pack_rows(weight)), x @ weight.T, rtol=1e-3, atol=0, equal_nan=True)


def test_gelu():
    x = torch.cat([torch.linspace(-8, 8, 4094), torch.tensor([-1e4, 30])])
    expected = functional.gelu(x)
    layer._gelu(x.data_ptr(), len(x))
    torch.testing.assert_close(x, expected, atol=3e-5, rtol=1e-5)


def dense_weights(q, k, offsets):
    blocks = [torch.einsum("ihd,jhd->hij", q[a:b], k[a:b]) / q.size(2) ** 0.5 for a, b in pairwise(offsets)]
    return torch.stack([torch.block_diag(*(block[head].softmax(1) for block in blocks)) for head in range(q.size(1))])


@given(lengths, st.sampled_from([0, 0.4]))
def test_attention_and_its_gradients_under_one_mask(own, dropout):
    """Values that are the identity show the mask."""
    offsets, width = np.cumsum([0, *own]), 288
    *leaves, upstream = torch.randn(4, offsets[-1], 2, width)
    torch.manual_seed(1)
    shown = attend(offsets, *leaves[:2], torch.eye(offsets[-1], width)[:, None].expand(-1, 2, -1), dropout, None)
    mask = (shown[:, :, : offsets[-1]].transpose(0, 1) > 0) / (1 - dropout)
    if (pairs := 2 * sum(length**2 for length in own)) > 2000:
        assert mask.sum() / pairs == pytest.approx(1, abs=0.1)

    q, k, v = (x.requires_grad_() for x in leaves)
    torch.manual_seed(1)
    actual = attend(offsets, q, k, v, dropout, None)
    expected = torch.einsum("hij,jhd->ihd", dense_weights(q.double(), k.double(), offsets) * mask, v.double())
    results = ([y, *torch.autograd.grad(y, leaves, upstream.to(y))] for y in (actual, expected.float()))
    torch.testing.assert_close(*results, atol=5e-5, rtol=1e-4)


def test_dropout_keeps_the_mean_and_gives_rows_masks_of_their_own():
    kept = Dropout(0.3)(torch.ones(4001, 63))
    assert kept.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (kept.mean(0) - 1).abs().max() < 0.05
    assert len(kept.unique(dim=0)) > 3000

"""The vector functions and the small matrix product of the Numba kernels."""

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet_kernels import simd, threads
from gfnet_kernels.matmul import PANEL, in_panels, product


@numba.njit
def apply_all(source, results, count):
    for at in range(0, count, 5):
        x = simd.load(source, at, 5)
        simd.store(results, at, simd.exp(x))
        simd.store(results, count + at, simd.sigmoid(x))
        simd.store(results, 2 * count + at, simd.tanh(x))


def functions_of(x):
    results = torch.empty(3, len(x))
    apply_all(x.data_ptr(), results.data_ptr(), len(x))
    return results


def test_the_functions_keep_fp32s_digits():
    sizes = torch.logspace(-20, np.log10(simd.EXP_RANGE) - 1e-3, 50_000)
    x = torch.cat([sizes, -sizes])
    expected = torch.stack([x.double().exp(), x.double().sigmoid(), x.double().tanh()])
    torch.testing.assert_close(functions_of(x).double(), expected, rtol=5e-7, atol=0)


def test_the_functions_at_the_extremes():
    exp, sigmoid, tanh = functions_of(torch.tensor([-torch.inf, -1e4, 0, torch.inf, torch.nan]))
    assert exp[:3].tolist() == [0, 0, 1]
    assert sigmoid[:4].tolist() == pytest.approx([0, 0, 0.5, 1])
    assert tanh[:4].tolist() == [-1, -1, 0, 1]
    assert all(each[4].isnan() for each in (exp, sigmoid, tanh))


@given(st.integers(0, 20), st.integers(1, 3), st.integers(1, 40))
def test_product(rows, panels, depth):
    left, right, bias = torch.randn(depth, rows).T, torch.randn(depth, panels * PANEL), torch.randn(panels * PANEL)
    result, packed = torch.zeros(rows + 1, len(bias)), in_panels(right)
    matrices = (left.data_ptr(), *left.stride()), (packed.data_ptr(), PANEL, depth)
    product((result.data_ptr(), len(bias)), (bias.data_ptr(), 0), *matrices, rows, len(bias), depth)
    torch.testing.assert_close(result[:-1], left @ right + bias)
    assert not result[-1].any()


@pytest.mark.parametrize("openmp", [threads._openmp, None], ids=["torch's threads", "python's"])
def test_threads_take_each_row_once_and_pass_errors_on(monkeypatch, openmp):
    monkeypatch.setattr(threads, "_openmp", openmp)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    visits, work = np.zeros(1000, int), np.arange(1001) ** 2

    def kernel(first, last, bad):
        visits[first:last] += 1
        if first <= bad < last:
            raise KeyError(bad)

    threads.run_rows(kernel, work, -1)
    assert (visits == 1).all()
    with pytest.raises(KeyError):
        threads.run_rows(kernel, work, 999)

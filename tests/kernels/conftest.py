"""Runs a test on each tuned implementation. Triton's kernels are real on a GPU, and else interpreted."""

from typing import NamedTuple

import pytest
import torch

from gfnet_kernels.dispatch import HAS_TRITON
from gfnet_kernels.parity import shares_of_tolerance


class Tuned(NamedTuple):
    implementation: str
    device: str


@pytest.fixture(params=["numba", "triton"])
def tuned(request, monkeypatch):
    if request.param == "triton" and not HAS_TRITON:
        pytest.skip("needs Triton")
    if request.param == "triton" and torch.cuda.is_available():
        return Tuned("triton", "cuda")
    if request.param == "triton":  # the interpreter runs programs one by one, so it acts as a small card
        monkeypatch.setattr("gfnet_kernels.swiglu_gru.cuda.MULTIPROCESSORS", 4)
    return Tuned(request.param, "cpu")


@pytest.fixture(autouse=True)
def empty_tensors_hold_nan():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def assert_parity():
    def check(*arguments):
        assert {name: share for name, share in shares_of_tolerance(*arguments).items() if share > 1} == {}

    return check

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
def tuned(request):
    if request.param == "triton" and not HAS_TRITON:
        pytest.skip("needs Triton")
    return Tuned(request.param, "cuda" if request.param == "triton" and torch.cuda.is_available() else "cpu")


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

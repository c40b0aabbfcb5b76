"""A benchmark's case survives its contenders."""

import os

import torch

from benchmarks.kernels.measure import OURS, Case, Contender, Floor
from benchmarks.kernels.worker import Worker


def unruly_case():
    x = torch.ones(3, requires_grad=True)
    makers = {
        "crashes": lambda: os._exit(7),
        OURS: lambda: Contender(x.exp, [x]),
        "raises": lambda: Contender(lambda: x.view(2), [x]),
    }
    return "unruly", Floor(0, 0), makers


def test_a_peer_that_crashes_or_raises_loses_only_its_own_result():
    worker = Worker(Case("all", unruly_case))
    worker.wait_until_warm()
    results = worker.race()
    assert results["crashes"] == {"failed": "the process ended with code 7"}
    assert results["raises"]["failed"].startswith("RuntimeError")
    assert results[OURS]["rounds"] >= 3

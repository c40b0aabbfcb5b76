"""A graph's plan, as the host and a device make it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet_kernels import GATConv, Graph
from gfnet_kernels.plan import plan_rows_on_device
from gfnet_kernels.planning import CHUNK_EDGES, plan_graph

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@given(st.integers(1, 9), st.integers(1, 300), st.integers(0, 4 * CHUNK_EDGES), st.integers(0, 99), st.booleans())
def test_host_plans_equal_the_devices(num_sources, num_targets, count, seed, chunked):
    rng = np.random.default_rng(seed)
    sources = rng.integers(num_sources, size=count)
    targets = rng.integers(num_targets, size=count)
    plan = plan_graph(sources, targets, num_sources, num_targets, chunked=chunked, backward=True)
    graph = Graph.from_edge_index(torch.tensor(np.stack([sources, targets]), device=DEVICE), (num_sources, num_targets))
    by_target = plan_rows_on_device(graph.targets, graph.sources, num_targets, chunked)
    by_source = plan_rows_on_device(graph.sources, graph.targets, num_sources, chunked)
    for on_host, on_device in zip([*plan.by_target, *plan.by_source], [*by_target, *by_source], strict=True):
        torch.testing.assert_close(torch.from_numpy(on_host), on_device.cpu(), rtol=0, atol=0)


def test_a_plan_on_paper():
    targets = np.repeat([2, 0], [CHUNK_EDGES + 1, 3])
    rows = plan_graph(np.zeros_like(targets), targets, 1, 4, chunked=True, backward=False).by_target
    assert rows.offsets.tolist() == [0, 3, 3, CHUNK_EDGES + 4, CHUNK_EDGES + 4]
    assert rows.edges[:4].tolist() == [CHUNK_EDGES + 1, CHUNK_EDGES + 2, CHUNK_EDGES + 3, 0]
    assert rows.chunk_rows.tolist() == [0, 2, 0]


def test_bad_edges_raise():
    with pytest.raises(IndexError, match="target"):
        plan_graph(np.array([0]), np.array([2]), 3, 2, chunked=True, backward=True)
    with pytest.raises(ValueError, match="sources"):
        plan_graph(np.array([0, 1]), np.array([1]), 3, 2, chunked=True, backward=True)


def test_a_plan_from_inference_mode_serves_training(tuned):
    layer = GATConv(4, 3, implementation=tuned.implementation).to(tuned.device)
    x = torch.randn(3, 4, device=tuned.device)
    edges = torch.tensor([[0, 1, 2], [1, 1, 0]], device=tuned.device)
    bias = torch.randn(3, device=tuned.device, requires_grad=True)
    with torch.inference_mode():
        layer(x, edges, edge_bias=bias)
    layer(x, edges, edge_bias=bias).square().sum().backward()
    assert (bias.grad != 0).tolist() == [True, False, True]  # the second edge is a loop, and was replaced

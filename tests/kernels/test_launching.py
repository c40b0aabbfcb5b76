"""What the Triton paths ask of the host: no waits, and no compiling when a batch's sizes change."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from gfnet_kernels import Graph, SwiGLUGRU, SwiGLUGRUCell, graph_attention, launching

triton = pytest.importorskip("triton")

ON_GPU = torch.cuda.is_available()
WIDTH = 32
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


def make_step(nodes, edges, device):
    """A function that runs every layer both ways on a graph that is still to be planned, and on packed sequences."""
    cell = SwiGLUGRUCell(WIDTH, WIDTH, implementation="triton").to(device)
    gru = SwiGLUGRU(WIDTH, WIDTH, bidirectional=True, implementation="triton").to(device)
    lengths = [1, *[2] * (nodes // 2)]
    packed = pack_sequence([torch.randn(length, WIDTH) for length in lengths], enforce_sorted=False).to(device)
    x = packed.data.requires_grad_()
    graph = Graph.from_edge_index(torch.randint(len(x), (2, edges)).to(device), len(x))
    bias = torch.randn(nodes + edges).to(device)[nodes:]  # as when a batch is moved in one buffer

    def step():
        messages = graph_attention(x[:, None], x[:, :1], x[:, 1:2], graph, bias, dropout=0.1, implementation="triton")
        states, final = gru(PackedSequence(cell(messages[:, 0], x), *packed[1:]))
        (states.data.sum() + final.sum()).backward()

    return step


@contextmanager
def waits_raise():
    torch.use_deterministic_algorithms(False)  # which would sort where `index_add` needs not
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_step_never_waits_for_the_gpu():
    make_step(9, 40, "cuda")()
    step = make_step(31, 3000, "cuda")
    with waits_raise():
        step()
        with pytest.raises(RuntimeError, match="synchroniz"):
            torch.ones(1, device="cuda").item()


@pytest.mark.skipif(ON_GPU, reason="the simulation would hide a real device")
def test_a_step_never_waits_for_the_simulated_gpu(monkeypatch):
    from tests.gpu.simdevice import simulate

    monkeypatch.setattr("gfnet_kernels.swiglu_gru.cuda.shared_memory", lambda device: 2**18)
    with simulate(interpret=lambda kernel: False) as simulation:
        step = make_step(31, 3000, "cuda")
        simulation.events.clear()
        step()
    assert {(kind, what) for _, kind, what, _ in simulation.events if kind != "op"} == {("h2d", "to non_blocking")}


@needs_gpu
def test_other_sizes_compile_nothing():
    make_step(9, 300, "cuda")()
    compilations = []
    with mock.patch.object(triton.knobs.runtime, "jit_post_compile_hook", lambda **facts: compilations.append(facts)):
        for nodes, edges in [(1, 1), (30, 16), (31, 4096), (2001, 50_001), (20_000, 7)]:
            make_step(nodes, edges, "cuda")()
    assert [facts["repr"] for facts in compilations] == []


def test_other_sizes_launch_the_same_kernels(monkeypatch):
    """Whatever Triton may compile into a binary must stay the same. This needs no GPU."""
    launches = []

    def record(kernel, grid, *arguments, **constants):
        options = getattr(kernel, "kwargs", None) or vars(kernel)  # the interpreter's function, or the compiler's
        free = options.get("do_not_specialize") or []
        given = zip(kernel.arg_names, arguments, strict=False)
        fixed = [getattr(value, "dtype", value) for name, value in given if name not in free]
        launches[-1].append((kernel, constants, fixed))

    monkeypatch.setattr(launching, "launch", record)
    for nodes, edges in [(1, 1), (2001, 20_000)]:
        launches.append([])
        make_step(nodes, edges, "cpu")()
    assert launches[0] == launches[1] != []


@needs_gpu
def test_a_remembered_binary_is_not_used_for_other_arguments():
    """A second launch skips Triton's dispatch, and so must notice for itself that a tensor has lost its alignment."""
    cell = SwiGLUGRUCell(WIDTH, WIDTH, device="cuda")
    x = torch.randn(1 + 5 * WIDTH, device="cuda")[1:].view(5, WIDTH)
    expected = cell(x.clone())
    for rows in (x.clone(), x, x):
        torch.testing.assert_close(cell(rows), expected)


@pytest.mark.parametrize(
    ("binaries", "shares", "expected"), [({}, [0.5], 0.5), ({"kept": 1}, [0.5, 3.0], 3.0), ({"kept": 1}, [2.0], 2.0)]
)
def test_a_check_that_passes_is_repeated_once_binaries_are_launched_directly(monkeypatch, binaries, shares, expected):
    monkeypatch.setattr(launching, "_BINARIES", binaries)
    assert launching.check_both_paths(iter(shares).__next__) == expected

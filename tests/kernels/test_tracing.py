"""The layers under autocast, `torch.compile`, `torch.export` and CUDA graphs."""

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from gfnet_kernels import GATConv, Graph, SwiGLUGRU, SwiGLUGRUCell, graph_attention
from gfnet_kernels.parity import TOLERANCE, error, results
from gfnet_kernels.planning import GraphPlan, Rows, plan_graph

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class AllLayers(nn.Module):
    def __init__(self, implementation, dropout=0.0):
        super().__init__()
        self.conv = GATConv(6, 7, heads=3, dropout=dropout, implementation=implementation)
        self.cell = SwiGLUGRUCell(6, 21, implementation=implementation)
        self.gru = SwiGLUGRU(21, 21, bidirectional=True, implementation=implementation)

    def forward(self, x, graph):
        return self.gru(self.cell(x, self.conv(x, graph))[None])[0]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def case(device, nodes=9, edges=40):
    return torch.randn(nodes, 6, device=device), torch.randint(nodes, (2, edges), device=device)


def assert_same(actual, expected, limit):
    assert {name: e for name in expected if (e := error(actual[name], expected[name])) > limit} == {}


def test_autocast(tuned):
    model, (x, edges) = AllLayers(tuned.implementation).to(tuned.device), case(tuned.device)
    expected = results(model, [x], lambda model, x: model(x, edges))
    with torch.autocast(tuned.device, torch.bfloat16):
        actual = results(model, [x], lambda model, x: model(x, edges))
    assert actual["output"].dtype == torch.bfloat16
    # Six roundings to bf16 lie between the input and the output, and the interpreter truncates.
    assert_same(actual, expected, 6 * TOLERANCE[torch.bfloat16])


@pytest.mark.parametrize("prepared", [True, False])
def test_compiles_whole_and_not_again_for_other_sizes(tuned, prepared):
    model, counter = AllLayers(tuned.implementation).to(tuned.device), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=counter)
    counts = []
    for nodes, count in [(9, 40), (13, 300)]:
        x, edges = case(tuned.device, nodes, count)
        graph = Graph.from_edge_index(edges, nodes) if prepared else edges
        expected = results(model, [x], lambda model, x, edges=edges: model(x, edges))
        for _ in range(2):  # the first call plans a prepared graph, and the second finds the plan
            actual = results(model, [x], lambda _, x, graph=graph: compiled(x, graph))
            assert_same(actual, expected, TOLERANCE[torch.float32])
        counts.append(counter.frame_count)
    assert counts[0] == counts[1] > 0


def test_compiled_dropout_draws_afresh(tuned):
    layer = GATConv(6, 7, heads=3, dropout=0.5, implementation=tuned.implementation).to(tuned.device)
    compiled, (x, edges) = torch.compile(layer, fullgraph=True, backend="aot_eager"), case(tuned.device)
    first, second = (compiled(x, edges, edge_bias=edges[0].float()) for _ in range(2))
    assert not torch.equal(first, second)
    assert torch.autograd.grad(first.sum(), layer.att_src)[0].isfinite().all()


def test_inductor(tuned):
    if tuned == ("triton", "cpu"):
        pytest.skip("the interpreter adds nothing to the Numba case")
    model, (x, edges) = AllLayers(tuned.implementation).to(tuned.device), case(tuned.device)
    compiled, graph = torch.compile(model, fullgraph=True), Graph.from_edge_index(edges, 9)
    actual = results(model, [x], lambda _, x: compiled(x, graph))
    assert_same(actual, results(model, [x], lambda model, x: model(x, edges)), TOLERANCE[torch.float32])


class OnPlannedGraph(nn.Module):
    """Takes a plan's tensors one by one, as an exported program must."""

    def __init__(self):
        super().__init__()
        self.cell = SwiGLUGRUCell(6, 6, implementation="reference")
        self.gru = SwiGLUGRU(6, 5, bidirectional=True, implementation="reference")

    def forward(self, x, sources, targets, by_target):
        nodes = x.size(0)
        graph = Graph.from_plan(GraphPlan(sources, targets, nodes, nodes, False, Rows(*by_target), None))
        messages = graph_attention(x[:, None], x[:, :1], x[:, 1:2], graph, implementation="reference")
        return self.gru(torch.stack([x, self.cell(messages[:, 0], x)]))[0]


class OnPackedSequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = SwiGLUGRU(6, 5, bidirectional=True, implementation="reference")

    def forward(self, *fields):
        states, final = self.gru(PackedSequence(*fields))
        return states.data, final


def planned_case(nodes, count):
    x, edges = case("cpu", nodes, count)
    plan = plan_graph(*edges.numpy(), nodes, nodes, chunked=False, backward=False)
    return x, torch.from_numpy(plan.sources), torch.from_numpy(plan.targets), [*map(torch.from_numpy, plan.by_target)]


def assert_exports(model, example, other):
    """The program must hold only torch's operators, and serve inputs of other sizes."""
    shapes = torch.export.AdditionalInputs()
    shapes.add(example)
    shapes.add(other)
    program = torch.export.export(model, example, dynamic_shapes=shapes)
    assert [node for node in program.graph.nodes if "gfnet" in str(node.target)] == []
    torch.testing.assert_close(program.module()(*other), model(*other))


def test_the_references_export_on_a_planned_graph():
    assert_exports(OnPlannedGraph(), planned_case(9, 40), planned_case(13, 300))


@pytest.mark.parametrize("fields", [2, 4], ids=["sorted", "unsorted"])
def test_the_reference_exports_on_packed_sequences(fields):
    def packed(*lengths):
        return pack_sequence([torch.randn(length, 6) for length in lengths], enforce_sorted=False)[:fields]

    assert_exports(OnPackedSequences(), packed(3, 1), packed(2, 3, 3, 1, 1))


@needs_gpu
@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_cuda_graph(dropout):
    torch.use_deterministic_algorithms(False)
    model, (x, edges) = AllLayers("triton", dropout).cuda(), case("cuda", 9, 3000)
    graph, captured, stream = Graph.from_edge_index(edges, 9), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def both_ways():
        output = model(x, graph)
        return output.detach(), *torch.autograd.grad(output.square().sum(), list(model.parameters()))

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        both_ways()
    with torch.cuda.graph(captured, stream=stream):
        replayed = both_ways()
    x.normal_()
    captured.replay()
    first = [tensor.clone() for tensor in replayed]
    captured.replay()
    assert torch.equal(first[0], replayed[0]) == (dropout == 0)
    if not dropout:
        torch.testing.assert_close(first, list(both_ways()))

"""Parity of the tuned kernels with the fp64 reference: real kernels on a GPU, else the interpreter."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet_kernels import Graph, choose_implementation, graph_attention, launching
from gfnet_kernels.dispatch import HAS_TRITON
from gfnet_kernels.gat.op import attention_parts
from gfnet_kernels.gat.problem import DRAW_BITS, draw
from gfnet_kernels.parity import TOLERANCE, error
from gfnet_kernels.planning import CHUNK_EDGES

NAMES = ("output", "values", "source_scores", "target_scores", "bias", "edge_scores")
NUMBA = ("numba", "cpu")


def random_edges(sources, targets, count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.stack([torch.randint(size, (count,), generator=generator) for size in (sources, targets)])


def hub_edges():
    edges = random_edges(12, 9, 5 * CHUNK_EDGES + 40)
    edges[1, : 2 * CHUNK_EDGES + 7] = 3
    edges[0, -2 * CHUNK_EDGES - 9 :] = 5
    return edges


GRAPHS = {
    "square": (random_edges(10, 10, 60), (10, 10)),
    "empty rows": (random_edges(4, 3, 15), (7, 6)),
    "duplicates": (torch.tensor([[0, 0, 0, 1, 2], [1, 1, 1, 1, 0]]), (3, 2)),
    "hubs": (hub_edges(), (12, 9)),
    "no edges": (random_edges(3, 2, 0), (3, 2)),
    "no targets": (random_edges(3, 1, 0), (3, 0)),
}


@pytest.fixture
def few_rounds(monkeypatch):
    """The interpreter pays for each round of a loop, so there the narrowest programs take more edges in a round."""
    if not torch.cuda.is_available():
        for key, settings in launching.TABLE.items():
            if key.startswith("attend") and key.endswith("/64"):
                monkeypatch.setitem(settings, "BLOCK_E", 64)


def make_inputs(edges, sizes, heads, width, dtype=torch.float32):
    """Values, both scores, bias and the upstream gradient. The matrices are not contiguous."""
    generator = torch.Generator().manual_seed(1)
    shapes = [(width, heads, sizes[0]), (heads, sizes[0]), (heads, sizes[1]), edges.shape[1:], (width, heads, sizes[1])]
    return [torch.randn(shape, generator=generator).to(dtype).permute(*reversed(range(len(shape)))) for shape in shapes]


def run(implementation, edges, sizes, inputs, device="cpu", **options):
    *leaves, upstream = (None if x is None else x.detach().to(device) for x in inputs)
    wanted = [leaf.requires_grad_() for leaf in leaves if leaf is not None]
    graph = Graph.from_edge_index(edges.to(device), sizes)
    torch.manual_seed(2)
    options |= dict(zip(("bias", "edge_scores"), leaves[3:], strict=False))
    output = graph_attention(*leaves[:3], graph, implementation=implementation, **options)
    assert output.dtype == leaves[0].dtype
    return [output.detach(), *torch.autograd.grad(output, wanted, upstream)]


def check_parity(tuned, edges, sizes, inputs, **options):
    implementation, device = tuned
    actual = run(implementation, edges, sizes, inputs, device, **options)
    expected = run("reference", edges, sizes, [x if x is None else x.double() for x in inputs], device, **options)
    for name, got, want in zip(NAMES, actual, expected, strict=False):
        assert error(got, want) <= TOLERANCE[inputs[0].dtype] * (1 if name == "output" else 2), name


@pytest.mark.parametrize("dropout", [0.0, 0.4])
@pytest.mark.parametrize("graph", GRAPHS)
def test_graphs(tuned, graph, dropout):
    check_parity(tuned, *GRAPHS[graph], make_inputs(*GRAPHS[graph], 8, 16), dropout=dropout)


@pytest.mark.parametrize(("graph", "heads", "width"), [("hubs", 3, 5), ("square", 20, 2), ("no edges", 3, 5)])
def test_edge_scores(tuned, few_rounds, graph, heads, width):
    edges, sizes = GRAPHS[graph]
    *inputs, upstream = make_inputs(edges, sizes, heads, width)
    edge_scores = torch.randn(heads, edges.size(1)).T
    check_parity(tuned, edges, sizes, [*inputs, edge_scores, upstream], dropout=0.3)


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 5), (8, 32), (8, 64), (5, 100), (20, 2), (2, 600)])
def test_shapes(tuned, heads, width):
    check_parity(tuned, *GRAPHS["square"], make_inputs(*GRAPHS["square"], heads, width), dropout=0.2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(tuned, few_rounds, dtype):
    inputs = make_inputs(*GRAPHS["hubs"], 2, 8, dtype)
    inputs[0] = inputs[0] + 8  # a shared offset makes <dO, V> and <dO, O> nearly cancel
    check_parity(tuned, *GRAPHS["hubs"], inputs)


def test_huge_scores_without_bias(tuned, few_rounds):
    values, source, target, _, upstream = make_inputs(*GRAPHS["hubs"], 2, 8)
    # Sixteenths, and a slope of a half, stay exact in fp32 beside 1e4.
    source = (source * 16).round() / 16
    inputs = [values, source, target.sign() * 1e4, None, upstream]
    check_parity(tuned, *GRAPHS["hubs"], inputs, negative_slope=0.5)


def test_nan_is_not_hidden(tuned):
    edges, sizes = GRAPHS["duplicates"]
    inputs = make_inputs(edges, sizes, 2, 4)
    inputs[1][1] = torch.nan
    output = run(tuned.implementation, edges, sizes, inputs, tuned.device)[0]
    assert output[1].isnan().all()
    assert output[0].isfinite().all()


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 200), st.integers(0, 99), st.sampled_from([0, 0.3]))
def test_numba_on_any_graph(sources, targets, count, seed, dropout):
    edges = random_edges(sources, targets, count, seed)
    check_parity(NUMBA, edges, (sources, targets), make_inputs(edges, (sources, targets), 3, 7), dropout=dropout)


def test_results_repeat_bit_for_bit(tuned, few_rounds):
    case = *GRAPHS["hubs"], make_inputs(*GRAPHS["hubs"], 2, 8)
    assert all(map(torch.equal, *(run(tuned.implementation, *case, tuned.device, dropout=0.3) for _ in range(2))))


def test_the_returned_weights_are_the_ones_applied(tuned):
    edges, sizes = GRAPHS["square"]
    values, source, target, bias, _ = (x.to(tuned.device) for x in make_inputs(edges, sizes, 2, 8))
    graph, options = Graph.from_edge_index(edges, sizes).to(tuned.device), {"implementation": tuned.implementation}
    output, weights = graph_attention(values, source, target, graph, bias, dropout=0.4, return_weights=True, **options)
    expected = torch.zeros_like(output).index_add(0, graph.targets, weights[..., None] * values[graph.sources])
    assert error(output, expected) <= TOLERANCE[torch.float32]


def test_against_torch_scatter_and_torch_sparse(tuned):
    """They need a compiler, so this runs only where the `sparse` extra is installed."""
    pytest.importorskip("torch_sparse")
    from benchmarks.kernels.attention_peers import scatter_sparse
    from benchmarks.kernels.graphs import Edges

    edges, sizes = random_edges(12, 12, 900), (12, 12)
    edges = edges[:, (edges[1] * 12 + edges[0]).argsort()]
    inputs = make_inputs(edges, sizes, 3, 5)
    *leaves, upstream = (x.double().to(tuned.device).requires_grad_() for x in inputs)
    output = scatter_sparse(Edges(edges.to(tuned.device), sizes))(*leaves)
    expected = [output, *torch.autograd.grad(output, leaves, upstream)]
    actual = run(tuned.implementation, edges, sizes, inputs, tuned.device)
    assert max(map(error, actual, expected)) <= TOLERANCE[torch.float32]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_offsets_past_32_bits():
    nodes, edges = 2**31 // 768 + 9, torch.tensor([[-1, -2], [-1, -1]], device="cuda")
    values = torch.zeros(nodes, 8, 96, device="cuda", dtype=torch.bfloat16)
    values[-1] = 2
    scores, graph = torch.zeros(nodes, 8, device="cuda"), Graph.from_edge_index(edges + nodes, nodes)
    output = graph_attention(values.requires_grad_(), scores, scores, graph)
    output[-1].sum().backward()
    assert (output[-1] == 1).all()
    assert (values.grad[-2:] == 0.5).all()


def test_threads_do_not_change_a_bit(monkeypatch):
    edges, sizes = random_edges(300, 200, 50_000), (300, 200)
    inputs = make_inputs(edges, sizes, 2, 8)
    check_parity(NUMBA, edges, sizes, inputs, dropout=0.1)
    results = []
    for threads in (1, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(run("numba", edges, sizes, inputs, dropout=0.1))
    assert all(map(torch.equal, *results))


def test_reference_on_paper():
    graph = Graph.from_edge_index(torch.tensor([[0, 1], [0, 0]]), 2)
    values, source = torch.tensor([[[10.0]], [[20.0]]]), torch.tensor([[1.0], [-6.0]])
    weights = torch.tensor([2.0, 3.0])
    output = graph_attention(values, source, torch.ones(2, 1), graph, weights.log(), implementation="reference")
    powers = weights * torch.tensor([2.0, -1.0]).exp()
    assert output.flatten().tolist() == pytest.approx([float(powers @ values.flatten() / powers.sum()), 0])


def test_dropout_draws_are_uniform_and_uncorrelated():
    edges, heads = torch.arange(100_001)[:, None], torch.arange(8)
    draws = [draw(seed, edges, heads) / 2**DRAW_BITS for seed in (0, 1, 2**31 - 1)]
    columns = torch.cat([*(x[1:] for x in draws), draws[0][:-1]], dim=1)
    assert ((columns < 0.3).double().mean(0) - 0.3).abs().max() < 0.01
    assert (columns.T.corrcoef() - torch.eye(32)).abs().max() < 0.02


def test_hubs_that_meet_the_ends_of_chunks(tuned, few_rounds):
    """Hubs that start or end with a chunk, two hubs in one chunk, and a short row across two."""
    degrees = torch.tensor([2 * CHUNK_EDGES, 0, CHUNK_EDGES + 1, CHUNK_EDGES + 1, CHUNK_EDGES, 3])
    targets = torch.repeat_interleave(degrees)
    edges = torch.stack([targets[torch.randperm(len(targets))], targets])
    check_parity(tuned, edges, (6, 6), make_inputs(edges, (6, 6), 2, 3), dropout=0.1)


def test_a_hub_of_more_pieces_than_are_merged_at_a_time(tuned):
    edges = random_edges(40, 1, 2 * CHUNK_EDGES + 1)
    check_parity(tuned, edges, (40, 1), make_inputs(edges, (40, 1), 1, 600))


def test_bad_arguments_raise():
    with pytest.raises(IndexError, match="target"):
        Graph.from_edge_index(torch.tensor([[0], [2]]), (3, 2))
    with pytest.raises(IndexError, match="source"):
        Graph.from_edge_index(torch.tensor([[-1], [0]]), 2)
    with pytest.raises(TypeError):
        Graph.from_edge_index(torch.zeros(2, 1), 2)
    graph = Graph.from_edge_index(*GRAPHS["duplicates"])
    values, source, target, bias, _ = make_inputs(*GRAPHS["duplicates"], 2, 4)
    with pytest.raises(ValueError, match="target_scores"):
        graph_attention(values, source, source, graph)
    with pytest.raises(ValueError, match="bias"):
        graph_attention(values, source, target, graph, bias[1:])
    with pytest.raises(TypeError, match="values"):
        graph_attention(values.long(), source, target, graph)
    with pytest.raises(ValueError, match="dropout"):
        graph_attention(values, source, target, graph, dropout=1)


def test_each_device_gets_its_tuned_kernel():
    assert choose_implementation(torch.device("cpu")).name == "numba"
    assert choose_implementation(torch.device("cuda")).name == ("triton" if HAS_TRITON else "reference")
    assert choose_implementation(torch.device("cpu"), torch.float64).name == "reference"


def test_the_parts_of_a_softmax(tuned, few_rounds):
    edges, sizes = GRAPHS["hubs"]
    *nodes, bias, _ = (x.to(tuned.device) for x in make_inputs(edges, sizes, 3, 5))
    graph = Graph.from_edge_index(edges.to(tuned.device), sizes)
    parts = (attention_parts(*nodes, graph, bias, implementation=name) for name in (tuned.implementation, "reference"))
    assert max(map(error, *parts)) <= TOLERANCE[torch.float32]

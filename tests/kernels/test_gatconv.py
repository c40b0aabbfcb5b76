"""`GATConv` against PyTorch Geometric's."""

import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet_kernels import GATConv, Graph
from gfnet_kernels.gat.layer import GATConv as Standalone
from gfnet_kernels.gat.scores import MANY_NODES
from gfnet_kernels.parity import TOLERANCE, error

pyg = pytest.importorskip("torch_geometric.nn")


def edges_of(sources, targets, device="cpu"):
    """With duplicates and self-loops, and a last target that hears nobody."""
    edges = torch.stack([torch.randint(sources, (40,)), torch.randint(targets - 1, (40,))])
    return torch.cat([edges, edges[:, :3], torch.ones(2, 2, dtype=torch.int64)], dim=1).to(device)


def pair(tuned, *arguments, **options):
    oracle = pyg.GATConv(*arguments, **options)
    if oracle.bias is not None:
        torch.nn.init.normal_(oracle.bias)
    layer = GATConv(*arguments, **options, implementation=tuned.implementation)
    layer.load_state_dict(oracle.state_dict())
    assert list(layer.state_dict()) == list(oracle.state_dict())
    return layer.to(tuned.device), oracle.to(tuned.device)


@pytest.mark.parametrize(
    "options",
    [{}, {"concat": False, "residual": True}, {"add_self_loops": False, "bias": False, "negative_slope": 0.7}],
    ids=["default", "averaged", "bare"],
)
def test_options(tuned, assert_parity, options):
    (layer, oracle), edges = pair(tuned, 6, 5, heads=3, **options), edges_of(9, 9, tuned.device)
    assert_parity(layer, [torch.randn(9, 6)], lambda conv, x: conv(x, edges), oracle)


@pytest.mark.parametrize("widths", [6, (6, 4)])
@pytest.mark.parametrize("featureless", [False, True])
def test_bipartite(tuned, assert_parity, widths, featureless):
    (layer, oracle), edges = pair(tuned, widths, 5, heads=3, residual=not featureless), edges_of(9, 7, tuned.device)
    if featureless:
        assert_parity(layer, [torch.randn(9, 6)], lambda conv, x: conv((x, None), edges, size=(9, 7)), oracle)
    else:
        inputs = [torch.randn(9, 6), torch.randn(7, 6 if widths == 6 else 4)]
        assert_parity(layer, inputs, lambda conv, *x: conv(x, edges), oracle)


def test_attention_weights_and_their_gradients(tuned, assert_parity):
    (layer, oracle), edges = pair(tuned, 6, 5, heads=3), edges_of(9, 9, tuned.device)
    x = torch.randn(9, 6, device=tuned.device)
    assert torch.equal(*(conv(x, edges, return_attention_weights=True)[1][0] for conv in (layer, oracle)))
    assert_parity(layer, [x], lambda conv, x: conv(x, edges, return_attention_weights=True)[1][1], oracle)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("form", ["graph", "int32", "coo", "csr", "csc", "torch_sparse"])
def test_every_form_of_graph(tuned, form):
    (layer, oracle), edges = pair(tuned, 6, 5, heads=3), edges_of(9, 7, tuned.device).unique(dim=1)
    x = torch.randn(9, 6, device=tuned.device), torch.randn(7, 6, device=tuned.device)
    matrix = torch.sparse_coo_tensor(edges.flip(0), torch.rand(edges.size(1), device=tuned.device), (7, 9))
    given = {
        "graph": lambda: Graph.from_edge_index(edges, (9, 7)),
        "int32": edges.int,
        "coo": lambda: matrix,
        "csr": matrix.to_sparse_csr,
        "csc": matrix.to_sparse_csc,
        "torch_sparse": lambda: pytest.importorskip("torch_sparse").SparseTensor.from_torch_sparse_coo_tensor(matrix),
    }[form]()
    assert error(layer(x, given), oracle(x, edges)) <= TOLERANCE[torch.float32]


def test_an_edge_bias_of_log_two_counts_the_edge_twice():
    layer, x, edges = GATConv(6, 5, heads=3), torch.randn(9, 6), edges_of(9, 9)
    doubled = torch.arange(edges.size(1)) % 3 == 0
    expected = layer(x, torch.cat([edges, edges[:, doubled]], dim=1))
    torch.testing.assert_close(layer(x, edges, edge_bias=(1.0 + doubled).log()), expected)


def test_edges_changed_in_place_are_noticed():
    layer, x, edges = GATConv(6, 5, heads=3), torch.randn(9, 6), edges_of(9, 9)
    with torch.inference_mode():
        before = layer(x, edges)
    layer(x, edges).sum().backward()
    edges.numpy()[0] = 0
    assert torch.equal(layer(x, edges), layer(x, Graph.from_edge_index(edges, 9)))
    assert not torch.equal(layer(x, edges), before)


def test_many_nodes_take_another_way_to_the_same_scores(assert_parity):
    layer, oracle = GATConv(6, 5, heads=3), pyg.GATConv(6, 5, heads=3)
    layer.load_state_dict(oracle.state_dict())
    edges = torch.randint(MANY_NODES, (2, 900))
    assert_parity(layer, [torch.randn(MANY_NODES, 6)], lambda conv, x: conv(x, edges), oracle)


def test_dropout_acts_only_in_training():
    layer, x, edges = GATConv(6, 5, heads=3, dropout=0.5), torch.randn(9, 6), edges_of(9, 9)
    assert not torch.equal(layer(x, edges), layer(x, edges))
    assert torch.equal(layer.eval()(x, edges), layer(x, edges))


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_edge_features_and_their_gradients(tuned, assert_parity, flow):
    (layer, oracle), edges = pair(tuned, 6, 5, heads=3, edge_dim=4, flow=flow), edges_of(9, 9, tuned.device)
    inputs = [torch.randn(9, 6), torch.randn(edges.size(1), 4)]
    assert_parity(layer, inputs, lambda conv, x, features: conv(x, edges, features), oracle)


@given(
    kind=st.sampled_from([GATConv, Standalone]),
    options=st.fixed_dictionaries(
        {
            "in_channels": st.sampled_from([6, -1, (6, 6), (-1, -1)]),
            "edge_dim": st.sampled_from([None, 1, 4, -1]),
            "fill_value": st.sampled_from(["mean", "add", "min", "max", "mul", 0.5, None, torch.tensor([2.0])]),
            "flow": st.sampled_from(["source_to_target", "target_to_source"]),
            **dict.fromkeys(["add_self_loops", "concat", "residual"], st.booleans()),
        }
    ),
    is_bipartite=st.booleans(),
)
def test_any_mix_of_options_with_and_without_pyg(kind, options, is_bipartite):
    torch.manual_seed(0)
    edges = edges_of(9, 7)
    is_bipartite &= options["flow"] == "source_to_target"
    x = (torch.randn(9, 6).double(), torch.randn(7, 6).double()) if is_bipartite else torch.randn(9, 6).double()
    features = torch.randn(edges.size(1), *(() if options["edge_dim"] == 1 else (4,))).double()
    layer, oracle = (each(out_channels=5, heads=3, **options).double() for each in (kind, pyg.GATConv))
    expected = oracle(x, edges, features, return_attention_weights=True)
    assert layer(x, edges, features).isfinite().all()  # this settles the lazy widths
    layer.load_state_dict(oracle.state_dict())
    torch.testing.assert_close(layer(x, edges, features, return_attention_weights=True), expected)
    assert list(layer.state_dict()) == list(oracle.state_dict())
    assert repr(layer) == repr(oracle)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_matrix_gets_its_weights_as_one(layout):
    layer, oracle, x, edges = GATConv(6, 5, heads=3), pyg.GATConv(6, 5, heads=3), torch.randn(9, 6), edges_of(9, 9)
    layer.load_state_dict(oracle.state_dict())
    matrix = torch.sparse_coo_tensor(edges.flip(0), torch.ones(edges.size(1)), (9, 9)).to_sparse(layout=layout)
    actual, _ = layer(x, matrix, return_attention_weights=True)[1]
    used, weights = oracle(x, edges.unique(dim=1), return_attention_weights=True)[1]
    assert actual.layout == layout
    torch.testing.assert_close(actual.to_dense(), torch.zeros(9, 9, 3).index_put((used[1], used[0]), weights))


def test_without_pyg_it_imports_and_refuses_what_only_pyg_can_do():
    script = "import sys; sys.modules['torch_geometric'] = None; from gfnet_kernels import GATConv; print(GATConv)"
    assert "gat.layer.GATConv" in subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    with pytest.raises(NotImplementedError, match="aggr"):
        Standalone(6, 5, aggr="mean")
    with pytest.raises(NotImplementedError, match="flow"):
        Standalone(6, 5, flow="target_to_source")((torch.randn(9, 6), torch.randn(7, 6)), edges_of(9, 7))
    with pytest.raises(NotImplementedError, match="edge_dim"):
        Standalone(6, 5, edge_dim=1)(torch.randn(3, 6), torch.eye(3).to_sparse())


def test_bad_arguments_raise():
    layer, x, edges = GATConv(6, 5, heads=3), torch.randn(9, 6), edges_of(9, 9)
    with pytest.raises(TypeError, match="head"):
        GATConv(6, 5, head=3)
    with pytest.raises(ValueError, match="edge_attr"):
        GATConv(6, 5, edge_dim=1)(x, edges, torch.ones(2))
    with pytest.raises(IndexError, match="source"):
        layer(x[:3], edges)
    with pytest.raises(ValueError, match="x must have shape"):
        layer(x[:, :5], edges)
    with pytest.raises(ValueError, match="the graph has"):
        layer(x, Graph.from_edge_index(edges, 10))
    with pytest.raises(ValueError, match="edge_bias"):
        layer(x, edges, edge_bias=torch.zeros(2))
    with pytest.raises(TypeError, match="list"):
        layer(x, edges.tolist())

"""`GATConv` against PyTorch Geometric's."""

import pytest
import torch

from gfnet_kernels import GATConv, Graph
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


def test_dropout_acts_only_in_training():
    layer, x, edges = GATConv(6, 5, heads=3, dropout=0.5), torch.randn(9, 6), edges_of(9, 9)
    assert not torch.equal(layer(x, edges), layer(x, edges))
    assert torch.equal(layer.eval()(x, edges), layer(x, edges))


@pytest.mark.parametrize(
    "option",
    [{"edge_dim": 2}, {"fill_value": 0.0}, {"aggr": "mean"}, {"flow": "target_to_source"}, {"in_channels": -1}],
)
def test_an_option_that_it_lacks_is_an_error(option):
    with pytest.raises(NotImplementedError, match=next(iter(option))):
        GATConv(**{"in_channels": 6, "out_channels": 5} | option)


def test_bad_arguments_raise():
    layer, x, edges = GATConv(6, 5, heads=3), torch.randn(9, 6), edges_of(9, 9)
    with pytest.raises(TypeError, match="head"):
        GATConv(6, 5, head=3)
    with pytest.raises(NotImplementedError, match="edge_attr"):
        layer(x, edges, torch.ones(edges.size(1)))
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

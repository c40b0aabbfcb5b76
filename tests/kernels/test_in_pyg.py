"""Our `GATConv` within PyTorch Geometric's containers and tools, against the same with PyG's own layer."""

import copy
import pickle
from unittest import mock

import pytest
import torch

from gfnet_kernels import GATConv, Graph, fuse_layers
from gfnet_kernels.gat import fused_layer

geometric = pytest.importorskip("torch_geometric")
pyg = geometric.nn
explain = geometric.explain

WRITES = ("author", "writes", "paper")
CITES = ("paper", "cites", "paper")
READ_BY = ("paper", "read_by", "author")


class TwoLayers(torch.nn.Module):
    def __init__(self, layer, **options):
        super().__init__()
        self.first = layer((-1, -1), 4, heads=2, **options)
        self.second = layer((-1, -1), 3, **options)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def twins(make, *inputs):
    """The model that `make` builds of our layer and of PyG's, with the same weights."""
    ours, theirs = make(GATConv), make(pyg.GATConv)
    for model in (ours, theirs):
        model(*inputs)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.fixture
def graph():
    return torch.randn(12, 6), torch.randint(12, (2, 40))


@pytest.fixture
def fused_calls():
    with mock.patch.object(fused_layer, "graph_attention", wraps=fused_layer.graph_attention) as calls:
        yield calls


@pytest.mark.parametrize(
    "make",
    [
        lambda layer: pyg.to_hetero(
            TwoLayers(layer, add_self_loops=False), (["author", "paper"], [WRITES, CITES, READ_BY])
        ),
        lambda layer: pyg.HeteroConv(
            {kind: layer((-1, -1), 4, add_self_loops=False) for kind in (WRITES, CITES, READ_BY)}
        ),
    ],
    ids=["to_hetero", "HeteroConv"],
)
def test_graphs_of_several_types(make, fused_calls):
    nodes = {"author": torch.randn(5, 6), "paper": torch.randn(8, 3)}
    edges = {kind: torch.randint(5, (2, 20)) for kind in (WRITES, CITES, READ_BY)}
    ours, theirs = twins(make, nodes, edges)
    torch.testing.assert_close(ours(nodes, edges), theirs(nodes, edges))
    assert fused_calls.called


def test_edge_masks_count_until_they_are_cleared(graph, fused_calls):
    ours, theirs = twins(TwoLayers, *graph)
    assert geometric.utils.get_num_hops(ours) == 2
    unmasked, mask = theirs(*graph), torch.rand(40)
    for model in (ours, theirs):
        explain.algorithm.utils.set_masks(model, mask, graph[1])
    torch.testing.assert_close(ours(*graph), theirs(*graph))
    torch.testing.assert_close(ours(graph[0], Graph.from_edge_index(graph[1], 12)), theirs(*graph))
    assert not torch.allclose(ours(*graph), unmasked)

    explain.algorithm.utils.clear_masks(ours)
    fused_calls.reset_mock()
    torch.testing.assert_close(ours(*graph), unmasked)
    assert fused_calls.call_count == 2


@pytest.mark.parametrize("algorithm", [lambda: explain.GNNExplainer(epochs=3), explain.AttentionExplainer])
def test_explainers(graph, algorithm):
    def edge_mask(model):
        torch.manual_seed(0)
        task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
        explainer = explain.Explainer(model, algorithm(), "model", task, edge_mask_type="object")
        return explainer(*graph, index=3).edge_mask

    ours, theirs = twins(TwoLayers, *graph)
    assert edge_mask(theirs).any()
    torch.testing.assert_close(edge_mask(ours), edge_mask(theirs))


def with_doubled_messages(layer):
    class Doubled(layer):
        def message(self, x_j: torch.Tensor, alpha: torch.Tensor) -> torch.Tensor:
            return 2 * alpha.unsqueeze(-1) * x_j

    return Doubled(6, 4)


def with_a_hook(layer):
    conv = layer(6, 4)
    conv.register_message_forward_hook(lambda module, inputs, output: -output)
    return conv


@pytest.mark.parametrize("make", [with_doubled_messages, with_a_hook, lambda layer: layer(6, 4, aggr="max")])
def test_changes_to_the_message_passing_count(graph, make):
    ours, theirs = twins(make, *graph)
    torch.testing.assert_close(ours(*graph), theirs(*graph))
    with pytest.raises(NotImplementedError, match="edge_bias"):
        ours(*graph, edge_bias=torch.zeros(40))


def test_an_edge_index_object_gives_the_number_of_targets(graph):
    inputs = (graph[0], None), geometric.EdgeIndex(graph[1], sparse_size=(12, 15))
    ours, theirs = twins(lambda layer: layer(6, 4, add_self_loops=False), *inputs)
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))


def test_one_call_fuses_a_models_layers_and_keeps_its_parameters(graph, fused_calls):
    model = pyg.GAT(6, 8, num_layers=2, heads=2, edge_dim=3)
    theirs, features = copy.deepcopy(model), torch.randn(40, 3)
    parameters = list(model.parameters())
    assert fuse_layers(model) is model
    assert all(before is after for before, after in zip(parameters, model.parameters(), strict=True))

    outputs = [each(*graph, edge_attr=features) for each in (model, theirs)]
    assert fused_calls.call_count == 2
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*([parameter.grad for parameter in each.parameters()] for each in (model, theirs)))
    torch.testing.assert_close(pickle.loads(pickle.dumps(model))(*graph, edge_attr=features), outputs[1])

    mask = torch.rand(40)
    for each in (model, theirs):
        explain.algorithm.utils.set_masks(each, mask, graph[1])
    torch.testing.assert_close(*(each(*graph, edge_attr=features) for each in (model, theirs)))

"""CoGraphNet's equations on examples that can be worked out on paper, and its views against plain loops."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet.config import WordSettings, make_config
from gfnet.data.ragged import Ragged
from gfnet.errors import GfnetError
from gfnet.features.document_graphs import DocumentGraphs
from gfnet.features.sentence_graphs import sentence_graphs
from gfnet.features.word_graphs import WordSpec, word_graphs
from gfnet.features.word_vectors import read_word_vectors
from gfnet.features.words import UNKNOWN
from gfnet.hardware.transfer import to_device
from gfnet.training.joint import FusedModule
from gfnet.views import VIEWS
from gfnet.views.base import SamplingContext
from gfnet.views.gated import Readout, aggregate
from tests.helpers import training_logits

CPU = torch.device("cpu")


def edges_of(graphs):
    """The source, target and weight of each edge, with the nodes numbered over all documents."""
    batch = graphs.batch(backward=False)
    return list(zip(batch.plan.sources.tolist(), batch.plan.targets.tolist(), np.exp(batch.log_weights), strict=True))


def edges_by_word(documents, **settings):
    fields = WordSettings(**settings).model_dump(include=set(WordSpec.__dataclass_fields__))
    graphs, sums = word_graphs(Ragged.of(documents), WordSpec(classes=2, **fields)), Counter()
    words = graphs.nodes.values[:, 0].tolist()
    for source, target, weight in edges_of(graphs):
        sums[words[source], words[target]] += weight
    return sums


def graph_batch(node_counts, sources=(), targets=(), weights=()):
    nodes = Ragged.of([0] * count for count in node_counts)
    graphs = DocumentGraphs.of(nodes, np.array(sources, int), np.array(targets, int), np.array(weights, float))
    return to_device(graphs.batch(backward=False), CPU)


@pytest.mark.parametrize(
    ("form", "alpha", "expected"),
    [
        ("literal", 0, [5 / 3, 1]),
        ("literal", 0.5, [1, 1 / 2]),
        ("literal", 1, [1 / 3, 0]),
        ("distance", 0, [2 * 2 / 3, 1 / 3]),
        ("distance", 0.5, [1, 1 / 2]),
        ("none", 0, [2, 1]),
    ],
)
def test_equation_1(form, alpha, expected):
    edges = edges_by_word([range(7)], position_weights=form, alpha=alpha)
    assert [edges[2, 3], edges[2, 4], edges[2, 5]] == pytest.approx([*expected, 0])


@given(st.lists(st.lists(st.integers(UNKNOWN, 4), max_size=9), min_size=1, max_size=3), st.integers(2, 5))
def test_word_edges_are_sums_over_windows(documents, window):
    expected = Counter()
    for words in ([word for word in document if word != UNKNOWN] for document in documents):
        for start in range(max(1, len(words) - window + 1)):
            inside = words[start : start + window]
            for rho, first in enumerate(inside):
                for second in filter(first.__ne__, inside[rho + 1 :]):
                    for pair in ((first, second), (second, first)):
                        expected[pair] += 0.25 * rho / window + 0.75 * (window - rho) / window
    assert edges_by_word(documents, window=window, position_weights="literal", alpha=0.25) == pytest.approx(expected)


def test_symmetric_normalisation():
    """The degrees are 1, 4, 3 and 0."""
    graph = graph_batch([4], [0, 1, 1, 2], [1, 0, 2, 1], [1, 1, 3, 3])
    result = aggregate(torch.tensor([[2.0], [4], [6], [8]]), graph)
    assert result.flatten().tolist() == pytest.approx([4 / 2, 2 / 2 + 3 * 6 / 12**0.5, 3 * 4 / 12**0.5, 0])


def test_equations_2_and_3():
    """The gates are σ(ln 3) = 3/4 and σ(0) = 1/2, and the embeddings are (2, 0) and (1, 1)."""
    readout = Readout(1, 2)
    weights = {"attention.weight": [[math.log(3)]], "attention.bias": [0.0]}
    weights |= {"embedding.weight": [[1.0], [-5]], "embedding.bias": [1.0, 1]}
    readout.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    vectors = readout(torch.tensor([[1.0], [0], [0]]), graph_batch([2, 0, 1]))
    torch.testing.assert_close(vectors, torch.tensor([[1 + 1.5, 0.25 + 0.5], [0, 0], [1, 1]]))


def test_equations_4_and_5():
    sentences = Ragged(np.array([[9, 9], [2, 0], [3, 4], [-1, 0]], np.float32), np.array([0, 1, 4]))
    first, second, third = math.tanh(1), math.tanh(1 / 2), math.tanh(1 / 3)
    expected = {(0, 0): first**2, (1, 1): first**2, (2, 2): second**2, (3, 3): third**2}
    expected |= dict.fromkeys([(1, 2), (2, 1)], 0.6 * first * second)
    assert {edge[:2]: edge[2] for edge in edges_of(sentence_graphs(sentences, True))} == pytest.approx(expected)
    assert [edge[2] for edge in edges_of(sentence_graphs(sentences, False))] == pytest.approx([1, 1, 0.6, 0.6, 1, 1])


def random_module(name, data, **settings):
    module = VIEWS[name](make_config({name: {"width": 8, "dropout": 0, **settings}}), data)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module


def dense(graphs):
    matrix = torch.zeros(2 * [len(graphs.nodes.values)])
    for source, target, weight in edges_of(graphs):
        matrix[target, source] += weight
    roots = matrix.sum(1).clamp(min=1e-30).sqrt()
    return matrix / roots / roots[:, None]


def read_out(network, states):
    gated = network.readout.attention(states).sigmoid() * network.readout.embedding(states).relu()
    return network.head(gated.mean(0) + gated.amax(0)) if len(states) else network.head.bias


def assert_batch_matches(module, data, one):
    """In its logits and all gradients, for training documents and for new ones."""
    rows = np.random.default_rng(0).permutation(len(data.documents))
    expected = torch.stack([one(data.documents.take(np.array([row]))) for row in rows])
    trained = training_logits(module, data, rows)
    for logits in (trained, module.export()(data.documents.take(rows)).logits[:, 0]):
        torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(x.square().sum(), list(module.parameters())) for x in (trained, expected))
    for got, want in zip(*gradients, strict=True):
        assert (got - want).norm() <= 1e-4 * want.norm()


@pytest.mark.parametrize(("candidate", "readout_width"), [("swiglu", None), ("tanh", None), ("swiglu", 20)])
def test_the_word_view_on_a_batch_is_algorithm_1_on_each_document(data, candidate, readout_width):
    module = random_module("word", data, candidate=candidate, steps=2, readout_width=readout_width)

    def one(document):
        graph = module.features.graphs(document.words)
        words, bands = torch.tensor(graph.nodes.values).T
        states = module.initial_states(words) + module.gnn.position_vectors(bands)
        for _ in range(2):
            states = module.gnn.cell(dense(graph) @ states, states)
        return read_out(module.gnn, states)

    assert_batch_matches(module, data, one)


@pytest.mark.parametrize("bidirectional", [True, False])
def test_the_sentence_view_on_a_batch_is_algorithm_2_on_each_document(data, bidirectional):
    module = random_module("sentence", data, bidirectional=bidirectional)
    network = module.network

    def one(document):
        sentences = module.features.normalised(document.sentences)
        states = network.projection(torch.from_numpy(sentences.values))
        messages = dense(sentence_graphs(sentences, True)) @ states
        if bidirectional:
            return read_out(network, network.gru(torch.cat([messages, states], dim=1))[0])
        return read_out(network, network.gru(messages, states))

    assert_batch_matches(module, data, one)


@pytest.mark.parametrize(
    ("view", "readout_width", "expected"),
    [("word", None, 8), ("word", 20, 20), ("sentence", None, 16), ("sentence", 20, 20)],
)
def test_the_width_of_a_documents_vector(data, view, readout_width, expected):
    fitted = random_module(view, data, readout_width=readout_width).export()
    assert fitted(data.documents).vector.shape == (len(data.documents), expected)


def test_equation_6_and_a_frozen_branch(data):
    word, sentence = random_module("word", data), random_module("sentence", data, dropout=0.5).export()
    fused = FusedModule({"word": word, "sentence": sentence}, data.task, CPU).train()
    fused.alphas.data = torch.tensor([3.0, 0.5])
    rows = np.arange(len(data.documents))
    loss, _ = fused(to_device(fused.collate(data, SamplingContext(rows, rows, np.random.default_rng(0)), []), CPU))
    logits = 3 * word.export()(data.documents).logits[:, 0] + 0.5 * sentence(data.documents).logits[:, 0]
    expected = torch.nn.functional.cross_entropy(logits / 2, torch.from_numpy(data.labels), reduction="sum")
    torch.testing.assert_close(loss, expected)
    trained = {parameter for group in fused.groups(make_config().fusion) for parameter in group["params"]}
    assert trained == {fused.alphas, *word.parameters()}


@pytest.mark.parametrize("start", ["", "\ufeff", "4 2\r\n"], ids=["GloVe", "BOM", "word2vec"])
def test_a_file_of_word_vectors(tmp_path, start):
    (tmp_path / "v.txt").write_bytes(f"{start}Café 1 2 \r\ngoal kick 7 7\n\ngoal 3 4e0\ncafé 9 9\n".encode())
    assert read_word_vectors(tmp_path / "v.txt", ["goal", "4", "café"]).tolist() == [[3, 4], [0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("text", "message"), [("a 1 2\ngoal 1\n", "line 2"), ("goal 1 nan", "line 1"), ("a 1", "none")]
)
def test_a_bad_file_of_word_vectors(tmp_path, text, message):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(GfnetError, match=message):
        read_word_vectors(tmp_path / "v.txt", ["goal"])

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
from gfnet.features.tfidf import renumber
from gfnet.features.word_graphs import word_graphs
from gfnet.features.word_vectors import read_word_vectors
from gfnet.features.words import UNKNOWN
from gfnet.graphs.sentences import sentence_graphs
from gfnet.training.learner import Batch, FusionLearner
from gfnet.views import VIEWS
from gfnet.views.base import Draw
from gfnet.views.documents import place_bands
from gfnet.views.gated import Readout, aggregator


def edges_by_word(documents, **settings):
    graphs, sums = word_graphs(Ragged.of(documents), WordSettings(**settings)), Counter()
    for (source, target), weight in zip(graphs.nodes.values[graphs.edge_index.T].tolist(), graphs.weights, strict=True):
        sums[source, target] += weight
    return sums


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
    aggregate = aggregator(torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]]), torch.tensor([1.0, 1, 3, 3]), 4)
    result = aggregate(torch.tensor([[2.0], [4], [6], [8]]))
    assert result.flatten().tolist() == pytest.approx([4 / 2, 2 / 2 + 3 * 6 / 12**0.5, 3 * 4 / 12**0.5, 0])


def test_equations_2_and_3():
    """The gates are σ(ln 3) = 3/4 and σ(0) = 1/2, and the embeddings are (2, 0) and (1, 1)."""
    readout = Readout(1, 2)
    weights = {"attention.weight": [[math.log(3)]], "attention.bias": [0.0]}
    weights |= {"embedding.weight": [[1.0], [-5]], "embedding.bias": [1.0, 1]}
    readout.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    vectors = readout(torch.tensor([[1.0], [0], [0]]), np.array([2, 0, 1]))
    torch.testing.assert_close(vectors, torch.tensor([[1 + 1.5, 0.25 + 0.5], [0, 0], [1, 1]]))


def test_equations_4_and_5():
    vectors = torch.tensor([[9.0, 9], [2, 0], [3, 4], [-1, 0]])
    edge_index, weights = sentence_graphs(vectors, np.array([1, 3]), True)
    first, second, third = math.tanh(1), math.tanh(1 / 2), math.tanh(1 / 3)
    expected = {(0, 0): first**2, (1, 1): first**2, (2, 2): second**2, (3, 3): third**2}
    expected |= dict.fromkeys([(1, 2), (2, 1)], 0.6 * first * second)
    assert dict(zip(map(tuple, edge_index.T.tolist()), weights.tolist(), strict=True)) == pytest.approx(expected)
    assert sentence_graphs(vectors, np.array([1, 3]), False)[1].tolist() == pytest.approx([1, 1, 0.6, 0.6, 1, 1])


def random_view(name, data, **settings):
    view = VIEWS[name].prepare(make_config({name: {"width": 8, "dropout": 0, **settings}}), data)
    for parameter in view.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    view.refresh()
    return view


def dense(edge_index, weights, nodes):
    matrix = torch.zeros(nodes, nodes).index_put(tuple(torch.as_tensor(edge_index)), torch.as_tensor(weights), True)
    roots = matrix.sum(1).clamp(min=1e-30).sqrt()
    return matrix / roots / roots[:, None]


def read_out(view, states):
    gated = view.readout.attention(states).sigmoid() * view.readout.embedding(states).relu()
    return view.head(gated.mean(0) + gated.amax(0)) if len(states) else view.head.bias


def assert_batch_matches(view, data, one):
    """In its logits and all gradients, for training documents and for new ones."""
    rows = np.arange(len(data.documents))
    expected = torch.stack([one(data.documents.take(rows[row : row + 1])) for row in rows])
    trained = view(data.documents, Draw(rows, rows, np.random.default_rng(0))).logits[:, 0]
    for logits in (trained, view(data.documents).logits[:, 0]):
        torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(x.square().sum(), list(view.parameters())) for x in (trained, expected))
    for got, want in zip(*gradients, strict=True):
        assert (got - want).norm() <= 1e-4 * want.norm()


@pytest.mark.parametrize("candidate", ["swiglu", "tanh"])
def test_the_word_view_on_a_batch_is_algorithm_1_on_each_document(data, candidate):
    view = random_view("word", data, candidate=candidate)

    def one(document):
        graph = word_graphs(renumber(document.words, view.words.numpy()), view.settings)
        states = view._starts(torch.tensor(graph.nodes.values)) + view.placed(place_bands(graph.first_places, "cpu"))
        for _ in range(2):
            states = view.cell(dense(graph.edge_index, graph.weights, len(states)) @ states, states)
        return read_out(view, states)

    assert_batch_matches(view, data, one)


@pytest.mark.parametrize("bidirectional", [True, False])
def test_the_sentence_view_on_a_batch_is_algorithm_2_on_each_document(data, bidirectional):
    view = random_view("sentence", data, bidirectional=bidirectional)

    def one(document):
        vectors = view.normalise(torch.from_numpy(document.sentences.values))
        own = view.project(vectors)
        heard = dense(*sentence_graphs(vectors, document.sentences.lengths, True), len(own)) @ own
        return read_out(view, view.gru(torch.cat([heard, own], dim=1))[0] if bidirectional else view.gru(heard, own))

    assert_batch_matches(view, data, one)


def test_equation_6_and_a_frozen_branch(data):
    views, rows = {name: random_view(name, data) for name in ("word", "sentence")}, np.arange(len(data.documents))
    learner, labels = FusionLearner(views, ["word"]).train(), torch.from_numpy(data.labels)
    learner.alphas.data = torch.tensor([3.0, 0.5])
    loss, _ = learner(Batch(data.documents, [], labels, Draw(rows, rows, np.random.default_rng(0))))
    word, sentence = (view(data.documents).logits[:, 0] for view in views.values())
    expected = torch.nn.functional.cross_entropy((3 * word + 0.5 * sentence) / 2, labels, reduction="sum")
    torch.testing.assert_close(loss, expected)
    trained = {parameter for group in learner.groups(make_config().fusion) for parameter in group["params"]}
    assert trained == {learner.alphas, *views["word"].parameters()}
    assert (views["word"].training, views["sentence"].training) == (True, False)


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

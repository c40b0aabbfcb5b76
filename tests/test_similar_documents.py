"""The kernel, names and neighbours views, with the search and the spreading beneath them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from torch.nn.functional import normalize

from gfnet import TextClassifier
from gfnet.config import NeighbourSettings, changed_settings, make_config
from gfnet.data.ragged import Ragged
from gfnet.distributed import ALONE
from gfnet.errors import GfnetError
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.documents import Documents
from gfnet.graphs import neighbours, spreading
from gfnet.graphs.neighbours import nearest_neighbours
from gfnet.solvers import ridge
from gfnet.views import VIEWS
from gfnet.views.names import spell_name
from gfnet.views.training_set import TrainingSet


def directions(count, width, seed=0):
    return normalize(torch.randn(count, width, generator=torch.Generator().manual_seed(seed)))


def test_one_block_is_scikit_learns_kernel_ridge():
    keys, queries, targets = directions(50, 6), directions(9, 6, 1), directions(50, 3, 2)
    mean = targets.mean(0)
    expected = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.75).fit(keys, targets - mean).predict(queries)
    np.testing.assert_allclose(
        ridge.fit_ridge(keys, targets, 1.5, 0.2, ALONE).estimate(queries) - mean, expected, atol=1e-4
    )


def test_blocks_are_averaged(monkeypatch):
    keys, queries, targets = directions(50, 6), directions(9, 6, 1), directions(50, 3, 2)
    mean = targets.mean(0)
    halves = [KernelRidge(alpha=0.1, kernel="rbf", gamma=0.75).fit(keys[i::2], targets[i::2] - mean) for i in (0, 1)]
    monkeypatch.setattr(ridge, "BLOCK_ROWS", 30)
    found = ridge.fit_ridge(keys, targets, 1.5, 0.2, ALONE).estimate_many(queries) - mean
    np.testing.assert_allclose(found, np.mean([half.predict(queries) for half in halves], axis=0), atol=1e-4)


@given(st.integers(2, 100), st.integers(1, 20), st.integers(0, 99))
def test_a_small_search_is_exact(documents, count, seed):
    vectors = directions(documents, 5, seed)
    queries = np.arange(0, documents, 2)
    edges = nearest_neighbours(vectors, queries, count)
    cosines = (vectors @ vectors.T).fill_diagonal_(-2)[queries]
    np.testing.assert_allclose(edges.cosines, cosines.topk(min(count, documents - 1)).values.flatten(), atol=1e-6)
    np.testing.assert_allclose(edges.cosines, cosines.numpy()[edges.targets, edges.sources], atol=1e-6)


def test_a_large_search_finds_nearly_all_neighbours():
    vectors = directions(4000, 6)
    edges = nearest_neighbours(vectors, np.arange(300), 10)
    tenth = (vectors[:300] @ vectors.T).fill_diagonal_(-2).topk(10).values[:, -1].numpy()
    assert np.mean(edges.cosines >= tenth[edges.targets] - 1e-6) > 0.98


def test_copies_of_one_text_do_not_make_the_search_quadratic():
    vectors = directions(1, 6).repeat(2500, 1)
    assert neighbours._cells(vectors).lengths.max() <= neighbours.LARGEST_CELL * 50
    assert len(nearest_neighbours(vectors, np.arange(2500), 4).sources) == 4 * 2500


@pytest.mark.parametrize("implementation", ["reference", "numba", "triton"])
def test_spreading_is_its_formula(implementation):
    if implementation == "triton":
        pytest.importorskip("triton")
    device = "cuda" if implementation == "triton" and torch.cuda.is_available() else "cpu"
    vectors, beliefs = directions(14, 4), directions(14, 3, 1).softmax(1)
    cosines, nearest = (vectors @ vectors.T).fill_diagonal_(-2).topk(4)
    attention = torch.zeros(14, 14).scatter(1, nearest, (spreading.SHARPNESS * cosines).softmax(1))
    expected = beliefs
    for _ in range(2):
        expected = torch.cat([beliefs[:5], beliefs.lerp(attention @ expected, spreading.HEARD)[5:]])
    settings = NeighbourSettings(count=4, rounds=2)
    found = spreading.spread(vectors.to(device), beliefs.to(device), np.arange(5, 14), settings, implementation, ALONE)
    torch.testing.assert_close(found.cpu(), expected)


def test_shares_are_evened_out_only_if_the_labelled_rows_seem_a_random_sample():
    first = torch.linspace(0.3, 0.9, 400)
    beliefs, even = torch.stack([first, 1 - first], dim=1), torch.tensor([0.5, 0.5])
    evened = spreading.balance(beliefs, even, torch.tensor([0.505, 0.495]), labelled=1000)
    assert evened[:, 0].mean() == pytest.approx(0.5, abs=0.01)
    left = spreading.balance(beliefs, even, torch.tensor([0.6, 0.4]), labelled=1000)
    torch.testing.assert_close(left, normalize(beliefs.square(), p=1))


def on_a_circle(degrees):
    """Documents of one sentence each, whose vectors lie at those angles."""
    angles = np.radians(degrees)
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1, dtype=np.float32)
    corpus = ChunkedCorpus.of(["text"] * len(vectors))
    return corpus, Documents(corpus.words, corpus.words, vectors, Ragged(vectors, np.arange(len(vectors) + 1)))


def fitted_on_two_arcs(view, **settings):
    """Each arc has one label, near its start. The end of each is nearer to the other's label."""
    corpus, documents = on_a_circle(np.r_[30, 210, 0:150:3, 180:330:3])
    labels = np.r_[0, 1, np.full(100, -1)]
    config = make_config({"neighbours": settings})
    data = TrainingSet.of(config, documents, labels, 2, [2], corpus, None)
    module = VIEWS[view](config, data)
    module.solve(data)
    return module.export()


def test_labels_flow_along_a_chain_of_unlabelled_documents():
    _, ends = on_a_circle([124, 304])

    def answers(view):
        return view(ends).logits[:, 0].argmax(1).tolist()

    assert answers(fitted_on_two_arcs("kernel")) == answers(fitted_on_two_arcs("neighbours", rounds=0)) == [1, 0]
    with mock.patch.object(spreading, "HEARD", 0.99):
        assert answers(fitted_on_two_arcs("neighbours", count=6, rounds=200)) == [0, 1]


def test_the_graph_keeps_to_its_limit_and_a_new_text_only_listens():
    view = fitted_on_two_arcs("neighbours", documents=30)
    assert view.spec.documents == 30
    _, new = on_a_circle([10, 100, 200])
    torch.testing.assert_close(view(new).logits[1:2], view(new.take(np.array([1]))).logits)


@pytest.mark.parametrize(
    ("name", "words"),
    [("card_declined", "card declined"), ("BookFlight", "book flight"), ("C04", ""), ("体育", "体育")],
)
def test_a_name_is_spelt_as_words(name, words):
    assert spell_name(name) == words


def test_a_document_that_is_a_name_gets_its_class(data):
    vectors = {"food": data.documents.vectors[0], "space": data.documents.vectors[1], "": np.ones(10, np.float32)}
    data = replace(
        data,
        names=["Food", "7", "space"],
        encode_words=lambda words: (np.stack([vectors[word] for word in words]), [4, 6]),
    )
    module = VIEWS["names"](make_config(), data)
    module.solve(data)
    logits = module.export()(data.documents).logits[:, 0]
    assert logits[:2].argmax(1).tolist() == [0, 2]
    assert not logits[:, 1].any()


@pytest.mark.parametrize("several", [False, True])
def test_unlabelled_texts_bring_in_the_neighbours_view(make_rows, encoders, several, tmp_path):
    texts, labels = zip(*make_rows(150), strict=True)
    numbers = [sorted(set(labels)).index(label) for label in labels]
    given_labels = [[number] if several else number for number in numbers[:30]] + [None] * 120
    classifier = TextClassifier(encoders=encoders, views="names,neighbours", settings={"folds": 2})
    classifier.fit(texts, given_labels).save(tmp_path)
    assert list(classifier.model_.views) == ["neighbours"]  # numbers name nothing
    probabilities = TextClassifier.load(tmp_path).predict_proba(texts[30:])
    np.testing.assert_allclose(probabilities, classifier.predict_proba(texts[30:]), atol=1e-5)
    assert np.mean(probabilities.argmax(1) == numbers[30:]) > 0.8
    with pytest.raises(GfnetError, match="the names view needs classes that are named with words"):
        classifier.fit(texts[:30], given_labels[:30])


def test_without_voters_the_default_views_keep_no_document():
    private = make_config({"corpus": {"voters": 0}})
    assert not {"kernel", "neighbours"} & set(private.views)
    asked = make_config({"corpus": {"voters": 0}, "views": make_config().views})
    assert asked.views == make_config().views
    assert [make_config(changed_settings(config)) for config in (private, asked)] == [private, asked]

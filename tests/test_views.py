from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch.nn import functional

from gfnet.config import make_config
from gfnet.corpus.words import Vocabulary, segment
from gfnet.views import VIEWS
from gfnet.views.base import Documents, Draw, Shape, TrainingSet
from gfnet.views.fusion import Fusion

EXACT = {"fanout": None, "dropout": 0, "attention_dropout": 0, "link_dropout": 0, "batch_sends": True, "heads": 3}


@pytest.fixture
def rows(make_rows):
    return [*make_rows(30), ("", "food")]


@pytest.fixture
def data(rows):
    torch.manual_seed(0)
    vocabulary, words = Vocabulary.learn([text for text, _ in rows])
    labels = np.unique([label for _, label in rows], return_inverse=True)[1]
    documents = Documents(words, torch.randn(len(rows), 10))
    return TrainingSet(documents, labels, vocabulary, Shape([4, 6], 3), lambda words: torch.randn(len(words), 10))


def random_corpus_view(data, **settings):
    view = VIEWS["corpus"].prepare(make_config({"corpus": EXACT | settings}), data)
    for parameter in view.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return view


def dense_gat(view, data):
    """Equations 6 and 8-10 of the paper on the whole adjacency matrix. Gives the documents' logits."""
    graph, documents = view.neighbours.graph, len(data.documents)
    tfidf, pmi = torch.tensor(graph.from_documents.toarray()), torch.tensor(graph.from_keywords.toarray())
    adjacency = torch.vstack([torch.hstack([torch.zeros(documents, documents), tfidf.T]), torch.hstack([tfidf, pmi])])
    adjacency += torch.eye(len(adjacency))
    bias = (adjacency if view.settings.edge_weights else adjacency.sign()).log()

    def layer(projected, attention):
        values = projected.unflatten(1, (attention.heads, -1))
        scores = (values * attention.target).sum(-1)[:, None] + (values * attention.source).sum(-1)[None]
        return torch.einsum("ijh,jhd->ihd", (functional.leaky_relu(scores, 0.2) + bias[..., None]).softmax(1), values)

    keywords = view.first(view.neighbours.keyword_features) + view.learned.weight
    hidden = layer(torch.cat([view.first(view.normalise(data.documents.vectors)), keywords]), view.first_attention)
    output = layer(view.second(functional.elu(hidden.flatten(1))), view.second_attention)
    return view.head(output.mean(1))[:documents]


@pytest.mark.parametrize("edge_weights", [True, False])
def test_the_corpus_view_is_a_gat_on_the_whole_graph(data, edge_weights):
    view, batch = random_corpus_view(data, edge_weights=edge_weights), np.array([7, 30, 2, 11])
    expected = dense_gat(view, data)
    sampled = view(data.documents.take(batch), Draw(batch, batch, np.random.default_rng(0))).logits[:, 0]
    torch.testing.assert_close(sampled, expected[batch], rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(x.square().sum(), list(view.parameters())) for x in (sampled, expected[batch]))
    for got, want in zip(*gradients, strict=True):
        assert (got - want).norm() <= 1e-4 * want.norm()

    view.eval().refresh()
    del view.neighbours
    torch.testing.assert_close(view(data.documents).logits[:, 0], expected, rtol=1e-4, atol=1e-4)


def test_a_steps_documents_send_nothing(data):
    view, batch, step = random_corpus_view(data, batch_sends=False), np.array([0]), np.array([0, 3])

    def logits():
        return view(data.documents.take(batch), Draw(batch, step, np.random.default_rng(0))).logits

    before = logits()
    data.documents.vectors[3] *= -1
    assert torch.equal(logits(), before)
    data.documents.vectors[6] *= -1
    assert not torch.equal(logits(), before)


@pytest.mark.parametrize("longest", [1, 2, 3])
def test_the_lexical_view_is_scikit_learns_pipeline(data, rows, longest):
    view = VIEWS["lexical"].prepare(
        make_config({"lexical": {"ngrams": longest, "min_documents": 1, "balance": 1}}), data
    )
    view.solve(data.documents, data.labels)
    tfidf = TfidfVectorizer(tokenizer=segment, token_pattern=None, ngram_range=(1, longest), sublinear_tf=True)
    tfidf.fit([text for text, _ in rows])
    tfidf.idf_ = tfidf.idf_ * [0.5 if " " in ngram else 1 for ngram in tfidf.get_feature_names_out()]
    svm = LinearSVC(class_weight="balanced", random_state=0).fit(
        tfidf.transform([text for text, _ in rows]), data.labels
    )
    texts = ["not good goal goal", "good unseen soup the", "", "unseen", *(text for text, _ in rows[:5])]
    logits = view(Documents(data.vocabulary.number(texts), torch.empty(len(texts), 0))).logits[:, 0]
    np.testing.assert_allclose(logits, svm.decision_function(tfidf.transform(texts)), atol=1e-4)


def test_the_lexical_view_on_two_classes(data):
    data = replace(data, labels=data.labels % 2, shape=Shape([4, 6], 2))
    view = VIEWS["lexical"].prepare(make_config(), data)
    view.solve(data.documents, data.labels)
    assert view(data.documents).logits[:-1, 0].argmax(1).tolist() == data.labels[:-1].tolist()


def test_each_encoders_head_is_a_logistic_regression(data):
    view = VIEWS["encoder"].prepare(make_config({"encoder": {"c": 1}}), data)
    view.solve(data.documents, data.labels)
    logits, vector = view(data.documents)
    for head, part in zip(logits.detach().unbind(1), vector.split([4, 6], dim=1), strict=True):
        expected = LogisticRegression(tol=1e-6).fit(part, data.labels).predict_proba(part)
        np.testing.assert_allclose(head.softmax(1), expected, atol=2e-3)


def test_fusion_recovers_the_true_weights():
    rng = np.random.default_rng(0)
    logits = {"two heads": rng.normal(size=(5000, 2, 4)), "noise": rng.normal(size=(5000, 1, 4))}
    truth = softmax(np.array([2.0, 0.5]) @ logits["two heads"], axis=1)
    fusion = Fusion.fit(logits, rng.multinomial(1, truth).argmax(1))
    assert fusion.weights["two heads"] + fusion.weights["noise"] == pytest.approx([2, 0.5, 0], abs=0.1)
    np.testing.assert_allclose(fusion.probabilities(logits).sum(1), 1)


def test_fusion_on_a_few_documents_is_not_certain():
    logits = {"view": 50 * np.eye(2)[[0, 1, 0]][:, None]}
    assert 0.7 < Fusion.fit(logits, np.array([0, 1, 0])).probabilities(logits).max() < 0.95

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch.nn import functional

from gfnet.config import make_config
from gfnet.data.ragged import Ragged
from gfnet.features.documents import Documents, position_bands
from gfnet.features.normalise import normalise
from gfnet.features.summaries import VoteSpec
from gfnet.features.words import segment
from gfnet.graphs.bank import Normalise
from gfnet.graphs.similarity import nearest_keywords
from gfnet.solvers.fusion import Fusion
from gfnet.views import VIEWS
from gfnet.views.gat import POSITION_SCALE
from gfnet.views.vote import FLOOR, USUAL_SHARPNESS, VOTE, fit_vote
from tests.helpers import training_logits

EXACT = {"fanout": None, "dropout": 0, "attention_dropout": 0, "link_dropout": 0, "batch_sends": True, "heads": 3}


def random_corpus_view(data, **settings):
    module = VIEWS["corpus"](make_config({"corpus": EXACT | settings}), data)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module


def dense_gat(module, data):
    """Equations 6 and 8-10 of the paper on the whole adjacency matrix. Gives the documents' logits."""
    graph, gat, documents = module.local_graph.graph, module.gat, len(data.documents)
    tfidf = torch.tensor(graph.keywords.links(data.documents.words).T.toarray())
    pmi = torch.tensor(graph.from_keywords.toarray())
    adjacency = torch.vstack([torch.hstack([torch.zeros(documents, documents), tfidf.T]), torch.hstack([tfidf, pmi])])
    adjacency += torch.eye(len(adjacency))
    adjacency = adjacency if module.settings.edge_weights else adjacency.sign()
    bias = adjacency.log()
    for row in range(documents if module.settings.places else 0):
        words = data.documents.words[row].tolist()
        for keyword, word in enumerate(graph.keywords.words.tolist()):
            if word in words:
                band = torch.from_numpy(position_bands(np.array([words.index(word)])))
                bias[row, documents + keyword] += POSITION_SCALE * gat.position_bias(band).sum()

    def layer(projected, attention):
        values = projected.unflatten(1, (attention.heads, -1))
        if module.settings.layer == "gcn":
            roots = adjacency.sum(1).sqrt()
            return torch.einsum("ij,jhd->ihd", adjacency / roots / roots[:, None], values)
        scores = (values * attention.target).sum(-1)[:, None] + (values * attention.source).sum(-1)[None]
        return torch.einsum("ijh,jhd->ihd", (functional.leaky_relu(scores, 0.2) + bias[..., None]).softmax(1), values)

    keywords = gat.first_projection(module.pretrained) + module.keyword_vectors.weight
    vectors = module.normalise(torch.from_numpy(data.documents.vectors))
    hidden = layer(torch.cat([gat.first_projection(vectors), keywords]), gat.first_layer)
    output = layer(gat.second_projection(functional.elu(hidden.flatten(1))), gat.second_layer)
    return gat.head(output.mean(1))[:documents]


@pytest.mark.parametrize("edge_weights", [True, False])
@pytest.mark.parametrize("layer", ["gat", "gcn"])
def test_the_corpus_view_is_a_network_on_the_whole_graph(data, layer, edge_weights):
    module = random_corpus_view(data, layer=layer, edge_weights=edge_weights, places=layer == "gat")
    batch = np.array([7, 30, 2, 11])
    expected = dense_gat(module, data)
    sampled = training_logits(module, data, batch)
    torch.testing.assert_close(sampled, expected[batch], rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(x.square().sum(), list(module.parameters())) for x in (sampled, expected[batch]))
    for got, want in zip(*gradients, strict=True):
        assert (got - want).norm() <= 1e-4 * want.norm()
    torch.testing.assert_close(module.export()(data.documents).logits[:, 0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layer", ["gat", "gcn"])
@pytest.mark.parametrize(("parts", "page"), [(1, 4), (3, 100), (7, 2), (40, 1)])
def test_the_exact_pass_over_parts_and_shards_is_the_whole_graph(make_data, layer, parts, page):
    data = make_data(parts=parts, corpus={"page": page})
    module = random_corpus_view(data, layer=layer, places=layer == "gat")
    logits = module.export()(data.documents).logits[:, 0]
    torch.testing.assert_close(logits, dense_gat(module, data), rtol=1e-4, atol=1e-4)


def test_a_batch_receives_from_its_own_part_alone(make_data):
    data = make_data(parts=2)
    module, (other, own) = random_corpus_view(data, batch_sends=False), data.partition.all_shards
    batch = data.partition.rows[own][:4]
    before = training_logits(module, data, batch, part=1)
    data.bank.vectors[other] *= -1
    assert torch.equal(training_logits(module, data, batch, part=1), before)
    data.bank.vectors[own] *= -1
    assert not torch.equal(training_logits(module, data, batch, part=1), before)


def test_a_steps_documents_send_nothing(data):
    module, batch, step = random_corpus_view(data, batch_sends=False), np.array([0]), np.array([0, 3])
    before = training_logits(module, data, batch, step)
    data.bank.vectors[3] *= -1
    assert torch.equal(training_logits(module, data, batch, step), before)
    data.bank.vectors[6] *= -1
    assert not torch.equal(training_logits(module, data, batch, step), before)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=3), st.integers(0, 5), st.sampled_from([1e-3, 1, 1e3]))
def test_the_host_and_the_device_normalise_alike(widths, rows, scale):
    vectors = (scale * np.random.default_rng(rows).normal(size=(rows + 1, sum(widths)))).astype(np.float32)
    mean, vectors = vectors[0], vectors[1:]
    expected = Normalise(widths, mean)(torch.from_numpy(vectors))
    np.testing.assert_allclose(normalise(vectors, mean, widths), expected, rtol=1e-5)


def test_similarity_edges_go_to_the_nearest_with_a_positive_cosine():
    edges = nearest_keywords(torch.tensor([[1.0, 0], [3, 4], [4, 3], [-1, 0]]), 1)
    np.testing.assert_allclose(edges.toarray(), [[0, 0, 0.8, 0], [0, 0, 0.96, 0], [0, 0.96, 0, 0], [0] * 4], atol=1e-6)


def test_the_vote_on_paper():
    """The first sentence weighs tanh 1 and the second tanh 1/2."""
    tensors = {
        "features.mean": torch.zeros(2),
        "keys": torch.tensor([[1.0, 0], [0, 1], [0, 1]]),
        "labels": torch.tensor([0, 1, 1]),
        "sharpness": torch.tensor([USUAL_SHARPNESS]),
    }
    vote = VOTE.assemble(
        VoteSpec(classes=3, widths=[2], voters=3, multilabel=False), tensors, torch.device("cpu"), None
    )
    cosines = np.tanh([1, 0.5]) / np.linalg.norm(np.tanh([1, 0.5]))
    votes = np.array([1, 2, 0]) * np.exp(USUAL_SHARPNESS * np.append(cosines, 0))
    sentences = Ragged(np.array([[5, 0], [0, 9]], np.float32), np.array([0, 2]))
    shares = vote(Documents(sentences, sentences, np.zeros((1, 2), np.float32), sentences)).logits.exp()
    np.testing.assert_allclose(shares[0, 0], (1 - FLOOR) * votes / votes.sum() + FLOOR / 3, rtol=1e-5)


def test_the_vote_trusts_the_encoder_that_tells_and_is_not_fooled_by_copies(data):
    rng, labels = np.random.default_rng(0), np.tile(np.arange(100) % 2, 2)
    vectors = np.tile(rng.normal(size=(100, 16)).astype(np.float32), (2, 1))
    vectors[:, 0] += 3 * labels
    sentences = Ragged(vectors, np.arange(201))
    documents = Documents(sentences, sentences, vectors, sentences)
    corpus = replace(data.corpus, rows=np.arange(200))
    data = replace(data, documents=documents, labels=labels, classes=2, widths=[4, 12], corpus=corpus)
    sharpness = fit_vote(data, 200).network.sharpness
    assert sharpness[0] > 2 * sharpness[1]


def test_voters_past_the_limit_keep_the_classes_shares(data):
    assert fit_vote(data, 6).network.labels.bincount().tolist() == [3, 2, 1]


def solved(name, data, **settings):
    module = VIEWS[name](make_config({name: settings}), data)
    assert module.solve(data)
    return module.export()


@pytest.mark.parametrize("longest", [1, 2, 3])
def test_the_lexical_view_is_scikit_learns_pipeline(data, rows, longest):
    view = solved("lexical", data, ngrams=longest, min_documents=1, balance=1, places=False, as_estimates=False)
    tfidf = TfidfVectorizer(tokenizer=segment, token_pattern=None, ngram_range=(1, longest), sublinear_tf=True)
    tfidf.fit([text for text, _ in rows])
    tfidf.idf_ = tfidf.idf_ * [0.5 if " " in ngram else 1 for ngram in tfidf.get_feature_names_out()]
    svm = LinearSVC(class_weight="balanced", tol=1e-8, random_state=0).fit(
        tfidf.transform([text for text, _ in rows]), data.labels
    )
    texts = ["not good goal goal", "good unseen soup the", "", "unseen", *(text for text, _ in rows[:5])]
    logits = view(replace(data.documents, terms=data.corpus.vocabulary.number(texts))).logits[:, 0]
    np.testing.assert_allclose(logits, svm.decision_function(tfidf.transform(texts)), atol=1e-4)


def test_the_lexical_view_on_two_classes(data):
    data = replace(data, labels=data.labels % 2, classes=2)
    view = solved("lexical", data, as_estimates=False)
    weights = dict(enumerate((len(data.labels) / 2 / np.bincount(data.labels)) ** 0.5))
    features = view.features.matrix(data.documents.terms).toarray()
    expected = LinearSVC(class_weight=weights, tol=1e-8).fit(features, data.labels).decision_function(features)
    np.testing.assert_allclose(view(data.documents).logits[:, 0].diff()[:, 0], expected, atol=1e-4)


def test_each_encoders_head_is_a_logistic_regression(data):
    view = solved("encoder", data, c=1)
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


@given(st.integers(0, 99), st.sampled_from([2, 20]), st.sampled_from([0, 0.5, 1]))
def test_fusion_keeps_up_with_a_view_that_is_far_ahead(seed, classes, signal):
    """Four weak views, at odd scales, share their mistakes."""
    rng = np.random.default_rng(seed)
    labels, (own, shared) = rng.integers(classes, size=3300), rng.normal(size=(2, 3300, 1, classes))
    truth = np.eye(classes)[labels][:, None]
    logits = {"best": 2.5 * truth + own, "weak": (signal * truth + shared) * np.array([0.1, 1, 3, 30])[:, None]}
    chances = Fusion.fit({name: view[:300] for name, view in logits.items()}, labels[:300]).probabilities(logits)
    assert np.mean(chances.argmax(1) == labels) > np.mean(logits["best"][:, 0].argmax(1) == labels) - 0.005


def test_multilabel_fusion_recovers_the_true_scale_and_offset():
    rng = np.random.default_rng(0)
    logits = {"signal": rng.normal(size=(3000, 1, 5)), "noise": rng.normal(size=(3000, 1, 5))}
    truth = expit(3 * logits["signal"][:, 0] - 2)
    fusion = Fusion.fit(logits, (rng.random(truth.shape) < truth).astype(np.int8))
    assert np.abs(fusion.probabilities(logits) - truth).mean() < 0.01


def test_fusion_on_a_few_documents_is_not_certain():
    logits = {"view": 50 * np.eye(2)[[0, 1, 0]][:, None]}
    assert 0.7 < Fusion.fit(logits, np.array([0, 1, 0])).probabilities(logits).max() < 0.95


def test_an_early_word_weighs_more_and_unknown_words_keep_their_places(data):
    features = solved("lexical", data, ngrams=1).features
    vocabulary = data.corpus.vocabulary
    [row] = features.matrix(vocabulary.number(["goal " + "unseen " * 15 + "soup"])).toarray()
    goal, soup = np.searchsorted(features.keys, vocabulary.translate(["goal", "soup"]) + 1)
    weights = row / features.idf
    assert weights[goal] / weights[soup] == pytest.approx(np.log(1 + 4.25) / np.log(1 + 2.25))

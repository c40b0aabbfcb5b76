"""The corpus graph against a brute-force count, and its sampler against the whole graph."""

import math
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gfnet.config import GraphSettings
from gfnet.data.ragged import Ragged
from gfnet.data.store import Store
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.keyword_links import CorpusFeatures, CorpusSpec, Subgraph
from gfnet.features.ngrams import frequent_ngrams
from gfnet.features.tfidf import renumber
from gfnet.features.words import STOP_WORDS, UNKNOWN, Vocabulary, segment
from gfnet.graphs.corpus import build_corpus_graph
from gfnet.graphs.partition import partition
from gfnet.graphs.pmi import positive_pmi
from gfnet.graphs.sampler import KeywordSampler

WORDS = ["the", "of", "not", *(f"w{i}" for i in range(12))]
corpora = st.lists(st.lists(st.sampled_from(WORDS), max_size=25), min_size=1, max_size=10)


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr("gfnet.data.store.CHUNK_WORDS", (400, 400))
    monkeypatch.setattr("gfnet.graphs.pmi.OCCURRENCES_AT_ONCE", 30)


def build(documents, **settings):
    blocks = ChunkedCorpus.of([" ".join(words) for words in documents])
    graph = build_corpus_graph(blocks, GraphSettings(**settings))
    return graph, [blocks.vocabulary.words[word] for word in graph.keywords.words], blocks.words


def entries(matrix, rows, columns):
    matrix = matrix.tocoo()
    return {(rows[i], columns[j]): float(x) for i, j, x in zip(*matrix.coords, matrix.data, strict=True)}


def count_pmi(documents, keywords, size):
    windows = [set(d[i : i + size]) & set(keywords) for d in documents if d for i in range(max(1, len(d) - size + 1))]
    alone = Counter(word for window in windows for word in window)
    together = Counter(pair for window in windows for pair in permutations(window, 2))
    ratios = {(a, b): count * len(windows) / (alone[a] * alone[b]) for (a, b), count in together.items()}
    return {pair: math.log(ratio) for pair, ratio in ratios.items() if ratio > 1}


@given(corpora, st.integers(1, 4), st.integers(1, 2), st.integers(2, 8))
def test_graph_matches_a_brute_force_count(documents, top, least, window):
    graph, keywords, _ = build(
        documents, keywords_per_document=top, min_documents=least, window=window, neighbours=None
    )
    content = [[word for word in words if word not in STOP_WORDS] for words in documents]
    order = list(dict.fromkeys(word for words in content for word in words))  # ties go to the earlier word
    frequency = Counter(word for words in content for word in set(words))
    scores = [
        {w: words.count(w) * math.log(len(content) / frequency[w]) for w in order if w in words} for words in content
    ]
    nominated = set()
    for own in scores:
        eligible = [word for word in own if own[word] > 0 and frequency[word] >= least]
        nominated.update(sorted(eligible, key=own.get, reverse=True)[:top])
    assert set(keywords) == nominated

    tfidf = {
        (word, document): own[word] / math.hypot(*(own[other] for other in nominated & own.keys()))
        for document, own in enumerate(scores)
        for word in nominated & own.keys()
    }
    assert entries(graph.from_documents[0], keywords, range(len(documents))) == pytest.approx(tfidf, rel=1e-5)
    pmi = count_pmi(content, keywords, window)
    assert entries(graph.from_keywords, keywords, keywords) == pytest.approx(pmi, rel=1e-5)


@given(corpora, st.integers(1, 3))
def test_pruning_keeps_the_strongest_edges(documents, most):
    whole, pruned = (build(documents, window=3, neighbours=cap)[0].from_keywords.toarray() for cap in (None, most))
    assert np.array_equal(pruned[pruned > 0], whole[pruned > 0])
    assert np.array_equal(np.sort(pruned)[:, -most:], np.sort(whole)[:, -most:])
    assert ((pruned > 0).sum(1) <= most).all()


def test_pmi_on_several_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr("gfnet.graphs.pmi.OCCURRENCES_AT_ONCE", 20_000)
    documents = (np.random.default_rng(0).zipf(1.3, (1000, 40)) % 60 - 1).tolist()
    found = positive_pmi([Ragged.of(documents)], 59, 5, None, Store())
    assert entries(found, range(59), range(59)) == pytest.approx(count_pmi(documents, range(59), 5), rel=1e-5)


def test_the_keyword_limit_keeps_the_most_nominated():
    assert build([["w1"], ["w2"], ["w2"], ["w3"], ["w3"], ["w3"]], min_documents=1, max_keywords=2)[1] == ["w2", "w3"]


def test_words():
    assert segment("It ISN’T Good!  Ｃafe\u0301, 好看 😀") == ["it", "isn't", "good", "!", "café", "好看", "😀"]
    assert not {"not", "no", "never", "isn't", "without"} & STOP_WORDS
    assert Vocabulary(["good"]).number(["not good", ""]).values.tolist() == [UNKNOWN, 0]


@given(
    st.lists(
        st.text(st.sampled_from("aAß' .!\n\xa0\u0301中😀") | st.characters(codec="utf-8"), max_size=20), max_size=4
    )
)
def test_numbering_keeps_the_words_of_the_whole_text(texts):
    vocabulary, numbered = Vocabulary.learn(texts)
    assert [[vocabulary.words[n] for n in numbered[row]] for row in range(len(texts))] == list(map(segment, texts))


@given(st.lists(st.integers(UNKNOWN, 9), max_size=30), st.sets(st.integers(0, 40)).map(sorted))
def test_renumbering(terms, kept):
    expected = [kept.index(term) if term in kept else UNKNOWN for term in terms]
    assert renumber(Ragged.of([terms]), np.array(kept, np.int64)).values.tolist() == expected


def weights_of(subgraph, names):
    edges = zip(subgraph.plan.sources, subgraph.plan.targets, subgraph.bias, strict=True)
    return {(names[target], names[source]): math.exp(bias) for source, target, bias in edges}


def subgraph_of(sample, targets):
    degrees = np.ones(len(sample.keywords) + len(sample.documents))
    return Subgraph.of(targets, degrees, sample.from_keywords, sample.from_documents, backward=False)


@given(corpora)
def test_uncapped_subgraphs_are_the_graph_with_self_loops(documents):
    graph, keywords, numbered = build(documents, window=4)
    rows = range(len(documents))
    tfidf = entries(graph.from_documents[0], keywords, rows)

    targets = np.arange(len(keywords))[::-1]
    sample = KeywordSampler(graph, weighted=True).sample(graph.from_documents[0], targets, np.random.default_rng(0))
    names = [*(keywords[k] for k in sample.keywords), *sample.documents]
    expected = tfidf | entries(graph.from_keywords, keywords, keywords) | {(word, word): 1 for word in keywords}
    assert weights_of(subgraph_of(sample, len(targets)), names) == pytest.approx(expected)

    sizes = dict.fromkeys(("classes", "heads", "hidden_width", "output_width"), 2)
    spec = CorpusSpec(widths=[], layer="gat", edge_weights=True, places=True, **sizes)
    features = CorpusFeatures(spec, graph.keywords.words, graph.keywords.idf, np.ones(len(keywords)))
    batch = features.batch(features.links(numbered))
    expected = {(row, word): x for (word, row), x in tfidf.items()} | {(row, row): 1 for row in rows}
    assert weights_of(batch.graph, [*rows, *(keywords[k] for k in batch.keywords)]) == pytest.approx(expected)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_sampling_is_capped_and_unbiased(dropout):
    graph, keywords, _ = build([["w1"]] * 10 + [["w2"]] * 2)
    hub, rng, heard = np.array([keywords.index("w1")]), np.random.default_rng(0), Counter()
    sampler = KeywordSampler(graph, weighted=False, fanout=3, dropout=dropout)
    for _ in range(3000):
        sample = sampler.sample(graph.from_documents[0], hub, rng, excluded=np.array([4]))
        assert len(sample.documents) <= 3
        heard.update(weights_of(subgraph_of(sample, 1), ["hub", *sample.documents]))
    expected = {("hub", source): 3000 for source in ("hub", *range(10)) if source != 4}
    assert heard == pytest.approx(expected, rel=0.15)


@given(corpora, st.sampled_from([None, 100]))
def test_a_node_that_dropout_hides_is_hidden_from_all_keywords_and_only_under_a_fanout(documents, fanout):
    graph, keywords, _ = build(documents)
    sampler = KeywordSampler(graph, weighted=True, fanout=fanout, dropout=0.5)
    sample = sampler.sample(graph.from_documents[0], np.arange(len(keywords)), np.random.default_rng(0))
    sending = graph.from_documents[0] if fanout is None else graph.from_documents[0][:, sample.documents]
    assert len(sample.from_documents.sources) == sending.nnz


def test_a_shard_stands_for_all_documents():
    blocks = ChunkedCorpus.of(["w1"] * 10 + ["w2"] * 2)
    graph = build_corpus_graph(blocks, GraphSettings(), [np.array([0, 1, 11]), np.arange(2, 11)])
    for page in graph.from_documents:
        sample = KeywordSampler(graph, weighted=False).sample(page, np.array([0]), np.random.default_rng(0))
        assert np.exp(sample.from_documents.bias).sum() == pytest.approx(10)


@given(st.lists(st.lists(st.lists(st.integers(280, 320), max_size=30), max_size=4), min_size=1), st.integers(1, 40))
def test_the_most_frequent_ngrams(blocks, limit):
    counts = Counter(key for block in blocks for keys in block for key in set(keys))
    best = sorted((-count, key) for key, count in counts.items() if count >= (2 if key <= 300 else 3))[:limit]
    ragged = (Ragged(own.values.astype(np.int64), own.offsets) for own in map(Ragged.of, blocks))
    assert frequent_ngrams(ragged, 300, 3, limit, Store()).T.tolist() == sorted([key, -count] for count, key in best)


@given(st.integers(2, 16), st.integers(0, 99))
def test_parts_are_balanced_in_words_and_classes_and_keep_rare_words_together(parts, seed):
    rng = np.random.default_rng(seed)
    topics, sizes, strata = rng.integers(60, size=1200), rng.integers(1, 60, 1200), np.sort(rng.integers(-1, 3, 1200))
    texts = [
        " ".join(f"t{topic}w{k}" for k in rng.integers(40, size=size))
        for topic, size in zip(topics, sizes, strict=True)
    ]
    part_of = partition(ChunkedCorpus.of(texts), strata, parts, seed)
    loads = np.bincount(part_of, sizes, parts)
    assert np.abs(loads / loads.mean() - 1).max() < 0.03
    for stratum in range(-1, 3):
        counts = np.bincount(part_of[strata == stratum], minlength=parts)
        assert np.abs(counts - counts.mean()).max() <= 2 + 0.1 * counts.mean()
    assert len(set(zip(topics, part_of, strict=True))) <= len(set(zip(topics, rng.permutation(part_of), strict=True)))

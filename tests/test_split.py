from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gfnet.data.corpus import Corpus
from gfnet.data.split import MAX_CLASSES, hold_out, make_split
from gfnet.errors import GfnetError


def corpus_of(labels):
    return Corpus([f"text {row}" for row in range(len(labels))], list(labels))


def pairs(corpus):
    return Counter(zip(corpus.texts, corpus.labels, strict=True))


@given(
    st.lists(st.tuples(st.text("aAb ", max_size=4), st.sampled_from(["x", "y", "z", None])), max_size=60),
    st.floats(0.01, 0.5),
    st.integers(0, 9),
)
def test_no_row_is_lost_no_class_leaves_and_no_text_straddles(rows, share, seed):
    corpus = Corpus([text for text, _ in rows], [label for _, label in rows])
    train, held = hold_out(corpus, share, seed)
    assert pairs(train) + pairs(held) == pairs(corpus)
    assert set(train.labels) == set(corpus.labels)
    assert None not in held.labels
    assert not {*(" ".join(t.lower().split()) for t in train.labelled().texts)} & {
        *(" ".join(t.lower().split()) for t in held.texts)
    }


def test_stratified_and_seeded():
    corpus = corpus_of("a" * 100 + "b" * 30 + "c" * 2 + "d")
    held = hold_out(corpus, 0.1, 0)[1]
    assert Counter(held.labels) == {"a": 10, "b": 3, "c": 1}
    assert held == hold_out(corpus, 0.1, 0)[1] != hold_out(corpus, 0.1, 1)[1]


def test_valid_and_unlabelled_rows():
    split = make_split(corpus_of("abab"), 0.1, 0, corpus_of(["b", None]), corpus_of([None]))
    assert (split.train.labels, split.held.labels, split.classes) == ([*"abab", None], ["b"], ["a", "b"])


@pytest.mark.parametrize(
    ("corpus", "valid", "message"),
    [
        (corpus_of("aaa"), None, "two classes"),
        (corpus_of("ab"), None, "no row can be held out"),
        (corpus_of([str(i) for i in range(MAX_CLASSES + 1)]), None, "past the limit"),
        (Corpus([""] * 4, list("abab")), None, "every text is empty"),
        (corpus_of("ab"), corpus_of("c"), "label 'c'"),
        (corpus_of("ab"), corpus_of([None]), "no labels"),
    ],
)
def test_refusals(corpus, valid, message):
    with pytest.raises(GfnetError, match=message):
        make_split(corpus, 0.1, 0, valid)


@given(st.lists(st.tuples(st.text("ab", max_size=5), st.sampled_from("xyz")), max_size=60), st.integers(0, 9))
def test_folds_are_disjoint_and_each_leaves_every_class_and_no_copy_behind(rows, seed):
    rows = [*rows, ("one", "x"), ("two", "x"), ("three", "y")]
    split = make_split(Corpus([text for text, _ in rows], [label for _, label in rows]), 0.2, seed)
    folds = [set(fold) for fold in split.folds(0.2, seed, 5)]
    assert len(set.union(*folds)) == sum(map(len, folds))
    for fold in folds:
        train = split.rows.take(set(range(len(rows))) - fold)
        assert sorted(set(train.labels)) == split.classes
        assert not set(train.texts) & set(split.rows.take(fold).texts)

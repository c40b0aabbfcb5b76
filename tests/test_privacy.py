"""A model folder reveals no word of a single training text, no order of words, and no path."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from gfnet import TextClassifier
from gfnet.data.ragged import Ragged
from gfnet.features.ngrams import ngram_keys, renumber_ngrams
from gfnet.model.folder import load_model
from gfnet.views.base import View

SECRET = "Quentin Zabriskie 4485275742308327 hunter2 鑫淼 soup oven garlic"
SHORT = ["folds=1", "training.epochs=1", "tuning.epochs=1"]


@pytest.mark.parametrize("preset", ["fast", "deep-fusion"])
def test_a_text_cannot_be_read_back_even_if_its_row_is_repeated(
    gfnet, write_csv, make_rows, encoders, tmp_path, preset
):
    others = [*make_rows(30), ("今天 soup", "food"), ("今天 oven", "food")]
    data = write_csv([(SECRET, "food"), (SECRET.upper(), "food"), *others])
    gfnet("train", data, "--out", tmp_path, "--preset", preset, "--encoders", encoders, "--set", *SHORT)
    words = json.loads((tmp_path / "model-1/vocabulary.json").read_text())
    assert words == sorted(words)
    assert {"soup", "oven", "今天"} < set(words)
    assert not {"quentin", "zabriskie", "4485275742308327", "hunter2", "鑫", "淼", "鑫淼"} & set(words)
    everything = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).lower()
    for private in ("zabriskie", "4485275742308327", "hunter2", str(tmp_path.parent).lower()):
        assert private.encode() not in everything


def test_a_repeated_row_gives_away_no_pair_of_its_words(make_rows):
    rows = [*make_rows(30), *[("soup orbit", "food")] * 3]
    model = TextClassifier(views="lexical").fit(*zip(*rows, strict=True)).model_
    [*_, pair] = ngram_keys(model.vocabulary.number(["soup orbit"]), 2).values
    assert pair > len(model.vocabulary)
    assert pair not in model.views["lexical"].features.keys


def test_sorting_the_vocabulary_changes_no_answer(encoders, make_rows, monkeypatch):
    texts, labels = zip(*make_rows(90), strict=True)
    estimator = TextClassifier(encoders=encoders, epochs=1, settings={"folds": 1, "lexical.ngrams": 3})
    ordered = clone(estimator).fit(texts, labels).model_
    monkeypatch.setattr(View, "renumbered", lambda view, *_: view)
    monkeypatch.setattr("gfnet.features.words.Vocabulary.restricted", lambda vocabulary, _: (vocabulary, None))
    as_trained = estimator.fit(texts, labels).model_
    assert ordered.vocabulary.words != as_trained.vocabulary.words
    for name, logits in ordered.logits(texts).items():
        np.testing.assert_allclose(logits, as_trained.logits(texts)[name], atol=1e-5)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=9), st.permutations([-1, -1, 0, 1, 2, 3]))
def test_renumbered_ngrams_are_those_of_the_renumbered_words(words, numbers):
    numbers = np.array(numbers)
    keys = renumber_ngrams(ngram_keys(Ragged.of([words]), 3).values, numbers)
    assert keys[keys >= 0].tolist() == ngram_keys(Ragged.of([numbers[words].tolist()]), 3).values.tolist()


def test_a_corpus_without_a_shared_word_still_trains(encoders, tmp_path):
    settings = {"graph.min_documents": 1, "word.min_documents": 1, "folds": 1}
    model = TextClassifier(encoders=encoders, epochs=1, settings=settings)
    model.fit(["goal", "coach", "soup", "oven"], list("aabb")).save(tmp_path)
    assert not load_model(tmp_path).vocabulary.words
    np.testing.assert_allclose(TextClassifier.load(tmp_path).predict_proba(["goal"]), model.predict_proba(["goal"]))


def test_a_loaded_model_trains_again_on_its_copy_of_a_local_encoder(trained, make_rows):
    assert load_model(trained).config.encoders == ("./bert-0", "./roberta-0")
    estimator = clone(TextClassifier.load(trained)).set_params(views="encoder")
    assert estimator.fit(*zip(*make_rows(30), strict=True)).model_.encoders.widths == [16, 24]

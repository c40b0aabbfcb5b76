import json
import pickle

import numpy as np
import pandas
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer

from gfnet import TextClassifier
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.views.word import GatedGraphNetwork

NEW = ["garlic soup oven", "comet orbit probe", "goal coach match [SEP]"]


@pytest.fixture
def quick(encoders):
    return TextClassifier(encoders=encoders.split(","), views=["encoder", "lexical"], settings={"folds": 1})


@pytest.fixture
def corpus(make_rows):
    return tuple(map(list, zip(*make_rows(60), strict=True)))


def test_it_trains_the_command_lines_model_and_each_opens_the_others(
    gfnet, trained, encoders, make_rows, write_csv, tmp_path
):
    model = TextClassifier(encoders=encoders, settings={"folds": 1}).fit(*zip(*make_rows(120), strict=True))
    loaded = TextClassifier.load(trained)
    np.testing.assert_array_equal(model.predict_proba(NEW), loaded.predict_proba(NEW))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(NEW), loaded.transform(NEW))
    model.save(tmp_path)
    answers = gfnet("predict", tmp_path, write_csv([(text,) for text in NEW], ("text",))).splitlines()
    assert [json.loads(line)["label"] for line in answers] == model.predict(NEW).tolist() == ["food", "space", "sport"]
    assert clone(loaded).set_params(views="lexical").fit(*zip(*make_rows(30), strict=True)).predict(NEW)[0] == "food"


def test_scikit_learns_tools(quick, corpus):
    assert is_classifier(quick)
    assert clone(quick).get_params() == quick.get_params()
    with pytest.raises(NotFittedError):
        quick.predict(NEW)
    assert cross_val_score(quick, *corpus, cv=2, scoring="roc_auc_ovr").min() > 0.9
    lower = make_pipeline(FunctionTransformer(np.char.lower), quick)
    search = GridSearchCV(
        lower, {"textclassifier__settings": [{"lexical.ngrams": n, "folds": 1} for n in (1, 2)]}, cv=2
    )
    assert search.fit(*corpus).predict(["GARLIC SOUP"]).tolist() == ["food"]
    assert make_pipeline(quick, LogisticRegression(C=100)).fit(*corpus).score(*corpus) > 0.8


@pytest.mark.parametrize(
    "labels", [(10, 2, -1), (0.5, 3.0, 20.0), (True, False, True), ("007", "7", "NA"), ("z", " a", "None")]
)
def test_labels_keep_their_type_and_order_also_after_loading(corpus, labels, tmp_path):
    texts, truth = corpus[0], list(labels) * 20
    model = TextClassifier(views="lexical").fit(texts, truth)
    model.save(tmp_path)
    for each in (model, TextClassifier.load(tmp_path)):
        assert each.classes_.tolist() == sorted(set(labels))
        assert each.predict(texts).tolist() == each.classes_[each.predict_proba(texts).argmax(1)].tolist() == truth
        assert type(each.predict(texts).tolist()[0]) is type(labels[0])
        assert each.explain(texts[0], labels[0]).probability > 0.5


def test_lists_series_and_arrays_with_blanks(corpus):
    texts, labels = [*corpus[0], None], [*(None if row % 10 < 3 else y for row, y in enumerate(corpus[1])), "food"]
    expected = TextClassifier(views="lexical").fit(texts, labels).predict_proba(texts)
    index = range(61, 0, -1)
    for form in (
        lambda values: pandas.Series(values, index),
        lambda values: pandas.Series(values, index, "string"),
        lambda values: pandas.Series(values, index, "category").to_frame(),
        lambda values: np.array([value or "" for value in values]),
    ):
        model = TextClassifier(views="lexical").fit(form(texts), form(labels))
        assert model.classes_.tolist() == ["food", "space", "sport"]
        np.testing.assert_array_equal(model.predict_proba(form(texts)), expected)


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("one text", ["a"], "list of texts, not str"),
        (["a", "b"], ["a"], "2 texts but 1 labels"),
        (["a", "b"], [1, "1"], "int and str"),
    ],
)
def test_bad_input_is_a_value_error(texts, labels, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(texts, labels)


def several(make_rows, count, seed):
    rows, rng = make_rows(3 * count, seed), np.random.default_rng(seed)
    chosen = [[row for row in rows[3 * i : 3 * i + 3] if rng.random() < 0.4] for i in range(count)]
    return [". ".join(text for text, _ in own) or "today" for own in chosen], [
        sorted(y for _, y in own) for own in chosen
    ]


@pytest.mark.parametrize("preset", ["fast", "full"])
def test_several_labels_a_row(gfnet, encoders, make_rows, tmp_path, preset):
    (texts, labels), (new, truth) = several(make_rows, 200, 0), several(make_rows, 60, 1)
    settings = {"folds": 1, "tuning.learning_rate": 5e-3, "tuning.encoder_learning_rate": 2e-3}
    model = TextClassifier(preset, encoders=encoders, settings=settings).fit([*texts, "soup"], [*labels, None])
    assert model.score(new, truth) == np.mean([a == b for a, b in zip(model.predict(new), truth, strict=True)]) > 0.9
    assert model.explain("garlic soup. comet orbit", "space").words[0].text in ("comet", "orbit")

    model.save(tmp_path / "model")
    data = tmp_path / "new.jsonl"
    data.write_text("".join(json.dumps({"text": t, "labels": y}) + "\n" for t, y in zip(new, truth, strict=True)))
    answers = [json.loads(line) for line in gfnet("predict", tmp_path / "model", data).splitlines()]
    assert [sorted(answer["label"]) for answer in answers] == model.predict(new).tolist()
    scores = json.loads(gfnet("evaluate", tmp_path / "model", data, "--json"))
    assert scores["accuracy"] == model.score(new, truth)
    scores["views"].pop("names", None)  # it learns nothing, and these encoders are random
    assert min(view["micro_f1"] for view in scores["views"].values()) > 0.6
    if preset == "fast":
        gfnet("report", tmp_path / "model", data, "-o", tmp_path / "report.html")
        assert "micro F1" in (tmp_path / "report.html").read_text()


def test_an_indicator_matrix_comes_back_as_one(make_rows):
    texts, labels = several(make_rows, 90, 0)
    matrix = np.pad(MultiLabelBinarizer().fit_transform(labels), ((0, 0), (9, 0)))
    model = TextClassifier(views="lexical").fit(texts, matrix)
    assert model.classes_.tolist() == list(range(12))
    assert (model.predict(texts) == matrix).all(1).mean() == model.score(texts, matrix) > 0.95


def test_class_weights_multiply_the_odds(corpus):
    texts, labels = corpus[0][:50], [int(label == "food") for label in corpus[1][:50]]

    def odds(weights):
        chances = TextClassifier(views="lexical", class_weight=weights).fit(texts, labels).predict_proba(NEW)
        return chances[:, 1] / chances[:, 0]

    np.testing.assert_allclose(odds({1: 3}) / odds(None), 3)
    np.testing.assert_allclose(odds("balanced") / odds(None), 33 / 17)


def test_a_long_text_among_short_ones_trains_in_bounded_calls_that_shrink_with_the_batch(
    encoders, make_rows, monkeypatch
):
    tokens, words, states, forward = [], [], HuggingFaceEncoder._states, GatedGraphNetwork.forward
    monkeypatch.setattr(
        HuggingFaceEncoder, "_states", lambda self, x, **how: tokens.append(len(x.values)) or states(self, x, **how)
    )
    monkeypatch.setattr(
        GatedGraphNetwork,
        "forward",
        lambda self, x, batch: words.append(len(batch.graph.sizes)) or forward(self, x, batch),
    )
    rows = [*make_rows(200), ("the " * 50_000 + "garlic soup", "food")]
    settings = {"training.batch_size": 4, "window": 32, "refit": False, "cache": False}
    model = TextClassifier(encoders=encoders, views="encoder,word,lexical", epochs=1, settings=settings)
    model.fit(*zip(*rows, strict=True))
    food, space = model.predict_proba(["the " * 50_000 + clue for clue in NEW[:2]])[:, 1]
    assert space > 2 * food
    assert max(tokens) <= 2 * 32 * 4
    assert max(words) <= 16

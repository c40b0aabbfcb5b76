"""From scores to answers, and what `train` and `evaluate` say of them."""

import io
import json
import random
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import average_precision_score, f1_score

from gfnet import TextClassifier
from gfnet.analysis import ranking
from gfnet.cli.main import main
from gfnet.config import make_config
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.errors import GfnetError
from gfnet.solvers.decision import Decision, objective_of
from gfnet.solvers.fusion import Fusion
from tests.conftest import COMMON


def fitted(scores, labels, **settings):
    fusion = Fusion({}, {}, [0.0] * scores.shape[1], labels.ndim > 1)
    return Decision.fit(make_config(settings), fusion, scores, labels, labels)


@pytest.mark.parametrize(
    ("labels", "settings", "objective"),
    [
        ([0] * 89 + [1] * 11, {}, "accuracy"),
        ([0] * 90 + [1] * 10 + [-1] * 50, {}, "macro-f1"),
        ([[0, 1], [1, 1]], {}, "micro-f1"),
        ([0] * 99 + [1], {"optimize": "accuracy"}, "accuracy"),
        ([0] * 99 + [1], {"class_weights": "balanced"}, "accuracy"),
    ],
)
def test_the_objective_suits_the_labels(labels, settings, objective):
    assert objective_of(make_config(settings), np.array(labels)) == objective


def test_a_rare_class_gets_the_cut_that_is_best_for_it():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-5, 2, 40_000)
    labels = (rng.random(len(log_odds)) < expit(log_odds)).astype(np.int64)
    scores = np.column_stack([np.zeros(len(log_odds)), log_odds])
    best = max(f1_score(labels, log_odds > cut, average="macro") for cut in np.arange(-4, 1, 0.1))
    decision = fitted(scores[:4000], labels[:4000])
    assert f1_score(labels, decision.targets(scores), average="macro") > best - 0.005
    assert f1_score(labels, scores.argmax(1), average="macro") < best - 0.04
    assert not any(fitted(scores, labels, optimize="accuracy").shifts)


def test_each_objective_wins_on_its_own_score():
    rng = np.random.default_rng(0)
    scores = rng.normal(np.linspace(-1, -6, 8), 1.5, (20_000, 8))
    labels = (rng.random(scores.shape) < expit(scores)).astype(np.int8)
    table = []
    for objective in ("accuracy", "micro-f1", "macro-f1"):
        answers = fitted(scores[:5000], labels[:5000], optimize=objective).targets(scores)
        f1 = [f1_score(labels, answers, average=average) for average in ("micro", "macro")]
        table.append([(answers == labels).all(1).mean(), *f1])
    assert np.argmax(table, axis=0).tolist() == [0, 1, 2]


@given(st.integers(0, 99), st.booleans())
def test_an_answer_is_empty_only_if_a_training_row_was(seed, has_an_empty_row):
    rng = np.random.default_rng(seed)
    labels = np.eye(4, dtype=np.int8)[rng.integers(4, size=30)]
    labels[0], labels[1] = 1 - has_an_empty_row, 1
    decision = fitted(rng.normal(size=labels.shape), labels)
    assert decision.targets(rng.normal(-50, 1, (5, 4))).sum(1).tolist() == [1 - has_an_empty_row] * 5


@given(st.integers(0, 99), st.integers(1, 9))
def test_average_precision_matches_scikit_learn_in_any_blocks(monkeypatch, seed, rows_at_once):
    monkeypatch.setattr(ranking, "SCORES_AT_ONCE", 3 * rows_at_once)
    rng = np.random.default_rng(seed)
    scores, is_true = rng.integers(6, size=(25, 3)) / 7, rng.random((25, 3)) < [0.5, 0.1, 0]
    precision = ranking.AveragePrecision(3, io.BytesIO())
    for rows in np.array_split(np.arange(25), 4):
        precision.add(scores[rows], is_true[rows])
    expected = {k: average_precision_score(is_true[:, k], scores[:, k]) for k in range(3) if is_true[:, k].any()}
    assert precision.of_each_class() == pytest.approx(expected)


def test_the_multi_label_fusion_needs_little_memory_beyond_its_logits():
    rng = np.random.default_rng(0)
    logits = {"view": rng.normal(size=(2000, 7, 500)).astype(np.float32)}
    labels = (logits["view"][:, 0] > 2).astype(np.int8)
    Fusion.fit({"view": logits["view"][:9]}, labels[:9])  # imports the solver
    tracemalloc.start()
    Fusion.fit(logits, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * labels.size


def test_folds_go_on_until_the_rare_class_has_been_seen():
    split = make_split(Corpus(list(map(str, range(2000))), ["rare"] * 60 + ["usual"] * 1940), 0.1, 0)
    assert [len(split.folds(0.1, 0, None, for_f1)) for for_f1 in (False, True)] == [2, 10]
    assert len(split.folds(0.1, 0, 3, True)) == 3


def with_a_rare_class(count, seed):
    """A third of the texts with "tears" are sad, and no other is."""
    rng = random.Random(seed)
    texts = [" ".join(rng.choices(COMMON, k=6) + ["tears"] * (row % 8 == 0)) for row in range(count)]
    return [(text, "sad" if row % 24 == 0 else "other") for row, text in enumerate(texts)]


def test_every_interface_gives_the_saved_decision(gfnet, write_csv, tmp_path, capsys):
    data, new = write_csv([*with_a_rare_class(960, 0), ("good today", "lone")]), with_a_rare_class(240, 1)
    assert main(["train", str(data), "--out", str(tmp_path), "--set", "views=lexical"]) == 0
    output, log = capsys.readouterr()
    assert "aiming the answers at macro-f1" in log
    assert "always answers other, has accuracy 95.8" in output
    assert "Weakest classes, by F1: sad" in output
    assert "Never predicted for a held-out document: lone." in output
    assert "Too small to score, with under 5 held-out documents: lone." in output

    model, texts = TextClassifier.load(tmp_path), [text for text, _ in new]
    answers = [json.loads(line) for line in gfnet("predict", tmp_path, write_csv(new)).splitlines()]
    assert [answer["label"] for answer in answers] == model.predict(texts).tolist()
    sad = [row for row, answer in enumerate(answers) if answer["label"] == "sad"]
    probabilities = model.predict_proba(texts)
    assert [answers[row]["probability"] for row in sad] == pytest.approx(probabilities[sad, 2], abs=1e-6)
    assert len(sad) > (probabilities.argmax(1) == 2).sum()
    assert model.explain(texts[sad[0]]).label == "sad"
    scores = json.loads(gfnet("evaluate", tmp_path, write_csv(new), "--json"))["classes"]["sad"]
    truth = [label == "sad" for _, label in new]
    assert scores["f1"] == pytest.approx(f1_score(truth, model.predict(texts) == "sad"))
    assert scores["average_precision"] == pytest.approx(
        average_precision_score(truth, model.predict_proba(texts)[:, 2])
    )


def test_the_objective_changes_no_probability():
    texts, labels = zip(*with_a_rare_class(480, 0), strict=True)
    models = [
        TextClassifier(views="lexical", optimize=objective, settings={"folds": 2}).fit(texts, labels)
        for objective in ("accuracy", "macro-f1")
    ]
    np.testing.assert_array_equal(*(model.predict_proba(texts) for model in models))
    assert (models[0].predict(texts) != models[1].predict(texts)).any()


def test_measurements_are_refused_unless_the_user_insists(gfnet, write_csv, make_rows, tmp_path):
    texts = [text for text, _ in make_rows(60)]
    values = [row % 15 + 0.25 for row in range(60)]
    command = ["train", write_csv(zip(texts, values, strict=True)), "--out", tmp_path, "--set", "views=lexical"]
    assert "look like measurements, such as 0.25 and 1.25" in gfnet(*command, fails=True)
    with pytest.raises(GfnetError, match="measurements"):
        TextClassifier(views="lexical").fit(texts, values)
    gfnet(*command, "--as-classes")
    assert len(TextClassifier.load(tmp_path).classes_) == 15
    stars = [row % 10 / 2 for row in range(60)]
    assert len(TextClassifier(views="lexical").fit(texts, stars).classes_) == 10

"""Both tasks, against torch, scikit-learn and finite differences."""

import json
import pkgutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.metrics import accuracy_score

from gfnet import features
from gfnet.data.labels import classes_in, count_classes
from gfnet.data.task import MultiLabel, SingleLabel, task_named, task_of
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion

CLASSES = ["a", "b", "c", "d"]
one_label = st.sampled_from(CLASSES)
several_labels = st.sets(one_label).map(lambda names: tuple(sorted(names)))


@st.composite
def corpora(draw, unlabelled=False):
    """A task, labels that suit it, their targets, and random scores."""
    task, label = draw(st.sampled_from([(SingleLabel(), one_label), (MultiLabel(), several_labels)]))
    labels = draw(st.lists(label | st.none() if unlabelled else label, min_size=1, max_size=12))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return task, labels, task.to_targets(labels, CLASSES), rng.normal(0, 2, (len(labels), len(CLASSES)))


@given(corpora(unlabelled=True))
def test_targets_say_what_the_labels_say(corpus):
    task, labels, targets, _ = corpus
    assert task_of(targets) == task_named(task.multilabel) == task
    labelled = task.is_labelled(targets)
    assert labelled.tolist() == [label is not None for label in labels]
    assert task.to_labels(targets[labelled], CLASSES) == [label for label in labels if label is not None]
    sizes = count_classes(labels)
    assert task.class_sizes(targets, len(CLASSES)).tolist() == [sizes[name] for name in CLASSES]


@given(corpora(unlabelled=True))
def test_a_stratum_is_the_rarest_class(corpus):
    task, labels, targets, _ = corpus
    sizes = count_classes(labels)
    for label, stratum in zip(labels, task.strata(targets), strict=True):
        if label:
            assert CLASSES[stratum] == min(classes_in(label), key=sizes.get)
        else:
            assert stratum == (-1 if label is None else -2)


@given(corpora())
def test_the_training_loss_and_the_held_out_loss_agree(corpus):
    task, _, targets, scores = corpus
    accuracy, loss = task.accuracy_and_loss(scores, targets)
    summed = task.loss(torch.from_numpy(scores), torch.from_numpy(targets))
    assert loss == pytest.approx(summed.item() / len(targets))
    assert accuracy == pytest.approx(accuracy_score(targets, task.likeliest(scores)))


@given(corpora())
def test_no_targets_are_likelier_than_the_likeliest(corpus):
    task, _, targets, scores = corpus
    best = task.log_likelihoods(scores, task.likeliest(scores))
    assert (best >= task.log_likelihoods(scores, targets)).all()
    np.testing.assert_array_equal(task.answer(scores, never_empty=False), task.likeliest(scores))


@given(corpora())
def test_an_answer_that_may_not_be_empty_has_the_best_class(corpus):
    task, _, _, scores = corpus
    margins = scores - 100
    answers = task.to_labels(task.answer(margins, never_empty=True), CLASSES)
    assert [classes_in(answer) for answer in answers] == [(CLASSES[best],) for best in scores.argmax(1)]
    np.testing.assert_array_equal(margins, scores - 100)


@given(corpora())
def test_the_smoothed_loss_and_its_gradient_match_torch(corpus):
    task, _, targets, scores = corpus
    loss, gradient = task.smoothed_loss(scores, targets, task.smoothing(targets, len(CLASSES)))
    logits = torch.tensor(scores, requires_grad=True)
    share = 1 / (targets.size + 1)
    if task.multilabel:
        soft = torch.from_numpy((1 - share) * targets + share / 2)
        expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, soft, reduction="sum")
    else:
        hard = torch.from_numpy(targets)
        expected = torch.nn.functional.cross_entropy(logits, hard, reduction="sum", label_smoothing=share)
    expected.backward()
    assert loss == pytest.approx(expected.item())
    np.testing.assert_allclose(gradient, logits.grad, atol=1e-12)


@given(corpora())
def test_guessing_is_the_best_constant_score(corpus):
    task, _, targets, scores = corpus
    smoothing = task.smoothing(targets, len(CLASSES))

    def loss_at(constant):
        return task.smoothed_loss(np.full(scores.shape, constant), targets, smoothing)[0] / targets.size

    best = minimize_scalar(loss_at, bounds=(-10, 10), method="bounded").fun
    assert task.loss_of_guessing(targets, len(CLASSES)) == pytest.approx(best, abs=1e-8)
    assert task.has_offsets != np.allclose(task.probabilities(scores + 1), task.probabilities(scores))


@given(corpora(), st.integers(0, 3))
def test_log_odds_give_the_probability_and_fall_by_the_rival_weights(corpus, number):
    task, _, _, scores = corpus
    log_odds = task.log_odds(scores, number)
    np.testing.assert_allclose(expit(log_odds), task.probabilities(scores)[:, number])
    steps = np.eye(len(CLASSES))
    derivatives = (task.log_odds(scores[0] + 1e-6 * steps, number) - log_odds[0]) / 1e-6
    np.testing.assert_allclose(derivatives, steps[number] - task.rival_weights(scores[0], number), atol=1e-5)


def test_balancing_turns_the_class_frequencies_into_even_odds():
    bias = SingleLabel().balancing_bias(np.array([0, 0, 0, 1, -1]), 2)
    np.testing.assert_allclose(SingleLabel().probabilities(np.log([[3, 1]]) + bias), [[0.5, 0.5]])
    bias = MultiLabel().balancing_bias(np.array([[1, 1], [1, 0], [0, 0], [-1, -1]]), 2)
    np.testing.assert_allclose(MultiLabel().probabilities(np.log([[2, 1 / 2]]) + bias), [[0.5, 0.5]])


def test_the_stored_fields_of_the_fusion_and_the_decision():
    fusion = Fusion.fit({"view": np.eye(2)[:, None]}, np.array([0, 1]))
    assert list(json.loads(json.dumps(asdict(fusion)))) == ["weights", "offsets", "class_bias", "multilabel", "idle"]
    stored = {"objective": "accuracy", "shifts": [0.0, 0.0], "multilabel": True, "never_empty": False}
    assert asdict(Decision.plain(2, multilabel=True)) == stored


def test_the_task_and_the_features_import_without_torch():
    modules = ["gfnet.config", *(f"gfnet.data.{name}" for name in ("task", "labels", "ragged", "store"))]
    modules += [module.name for module in pkgutil.iter_modules(features.__path__, "gfnet.features.")]
    script = f"import sys; sys.modules['torch'] = None; import {', '.join(modules)}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

"""What users stored with a released commit still opens. `released/write.py` made these files, with commit e7ea437."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from gfnet import TextClassifier
from gfnet.hardware import arithmetic_on
from tests.helpers import logged_steps

FORMAT_1 = Path(__file__).parent / "released/format-1"
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
# The answers were written in int16, where the encoder is wide enough for it.
TOLERANCE = {"int16": 1e-4, "fp32": 1e-3, "bf16": 3e-2}[arithmetic_on(torch.device("cpu"), "auto")]


def assert_answers_as_released(folder, name):
    model, expected, texts = TextClassifier.load(folder), EXPECTED[name], EXPECTED["texts"]
    assert model.classes_.tolist() == expected["classes"]
    np.testing.assert_allclose(model.predict_proba(texts), expected["probabilities"], atol=TOLERANCE)
    np.testing.assert_allclose(model.transform(texts[2:3])[0], expected["vector"], atol=TOLERANCE)
    assert model.predict(texts).tolist() == expected["labels"]


@pytest.mark.parametrize("name", ["all-views", "multi-label", "tuned"])
def test_a_released_model_answers_as_it_did_and_saves_again(name, tmp_path):
    assert_answers_as_released(FORMAT_1 / name, name)
    TextClassifier.load(FORMAT_1 / name).save(tmp_path)
    assert_answers_as_released(tmp_path, name)


def test_a_released_checkpoint_resumes_to_the_unbroken_runs_model(gfnet, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    gfnet("train", *EXPECTED["checkpoint"]["arguments"], "--out", "checkpoint", "--resume")
    assert_answers_as_released("checkpoint", "checkpoint")
    recorded = TextClassifier.load("checkpoint").model_.config
    assert (recorded.word.steps, recorded.corpus.neighbour_dropout) == (2, 0)  # the defaults that it began with
    assert [step["step"] for step in logged_steps("checkpoint")] == list(range(1, 17))  # none was taken twice

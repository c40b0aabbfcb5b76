import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gfnet.errors import GfnetError
from gfnet.model import folder as folder_module
from gfnet.model import model as model_module
from gfnet.model.folder import load_model, save_model

TEXTS = ["", "the of", "?!.", "wholly unseen words", "garlic soup", "not good", "good", "comet orbit " * 200]


@pytest.fixture(scope="module")
def model(trained):
    loaded = load_model(trained)
    for encoder in loaded.encoders.members:
        encoder.precision = "fp32"
    return loaded


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


def test_a_moved_model_needs_no_corpus_encoder_cache_or_network(gfnet, write_csv, make_rows, tiny_encoder, tmp_path):
    data, encoder = write_csv(make_rows(30)), shutil.copytree(tiny_encoder("roberta"), tmp_path / "encoder")
    gfnet("train", data, "--out", tmp_path / "here", "--encoders", encoder, "--epochs", 1)
    new = write_csv([(text,) for text in TEXTS], ("text",))
    expected = [json.loads(line) for line in gfnet("predict", tmp_path / "here", new).splitlines()]

    data.unlink()
    shutil.rmtree(encoder)
    moved, empty = (tmp_path / "here").rename(tmp_path / "there"), tmp_path / "empty"
    environment = os.environ | {"HF_HOME": str(empty), "GFNET_CACHE": str(empty), "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output(
        [sys.executable, "-m", "gfnet", "predict", moved, new], env=environment, timeout=300
    )
    assert [json.loads(line) for line in output.splitlines()] == [pytest.approx(row, abs=1e-5) for row in expected]
    assert not empty.exists()
    assert {path.suffix for path in moved.glob("model-1/**/*") if path.is_file()} == {".json", ".safetensors"}


@given(st.lists(st.sampled_from(TEXTS), min_size=1, max_size=6))
def test_an_answer_does_not_depend_on_its_batch(model, texts):
    np.testing.assert_allclose(
        model.probabilities(texts)[0], model.probabilities(texts[:1])[0], atol=1e-5, equal_nan=False
    )
    np.testing.assert_allclose(model.embed(texts)[-1], model.embed(texts[-1:])[0], atol=1e-5, equal_nan=False)


def test_blocks_and_threads_change_nothing(model, monkeypatch):
    expected = model.probabilities(TEXTS)
    monkeypatch.setattr(model_module, "TEXTS_PER_BLOCK", 3)
    monkeypatch.setattr("gfnet.views.ensemble.WORDS_PER_DOCUMENT", 10000)
    with ThreadPoolExecutor(4) as pool:
        for probabilities in pool.map(model.probabilities, [TEXTS] * 8):
            np.testing.assert_allclose(probabilities, expected, atol=1e-5)


def test_every_view_sees_a_negation_and_the_end_of_a_long_text(model):
    logits = model.logits(["good", "not good", "the " * 5000 + "soup", "the " * 5000 + "goal"])
    for view in logits.values():
        assert not np.array_equal(view[0], view[1])
        assert not np.array_equal(view[2], view[3])


def test_overwriting_is_asked_for_and_spares_other_files(model, copy):
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(GfnetError, match="already holds a model"):
        save_model(model, copy)
    assert sorted(path.name for path in copy.iterdir()) == ["gfnet.json", "logs", "model-1", "notes.txt"]
    save_model(model, copy, overwrite=True)
    assert sorted(path.name for path in copy.iterdir()) == ["gfnet.json", "logs", "model-2", "notes.txt"]
    assert load_model(copy).classes == model.classes


def test_a_failed_save_leaves_the_old_model(model, copy, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = {path: path.is_file() and path.read_bytes() for path in copy.rglob("*")}
    monkeypatch.setattr(folder_module, "save_file", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_model(model, copy, overwrite=True)
    assert {path: path.is_file() and path.read_bytes() for path in copy.rglob("*")} == before


@pytest.mark.parametrize(
    "file",
    [
        "gfnet.json",
        "model-1/vocabulary.json",
        "model-1/corpus.safetensors",
        "model-1/seen.safetensors",
        "model-1/encoder-0/config.json",
        "model-1/encoder-1/model.safetensors",
        "model-1/encoder-1/tokenizer.json",
    ],
)
def test_a_cut_or_missing_file_gets_one_line(gfnet, copy, train_file, file):
    (copy / file).write_bytes((copy / file).read_bytes()[:50])
    assert str(copy) in gfnet("predict", copy, train_file, fails=True)
    (copy / file).unlink()
    assert str(copy) in gfnet("predict", copy, train_file, fails=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 5}, "newer format"), ({"files": ".."}, "damaged"), ({"classes": ["a"]}, "damaged")],
)
def test_a_newer_or_altered_manifest_is_refused(copy, change, message):
    manifest = copy / "gfnet.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(GfnetError, match=message):
        load_model(copy)

"""Outputs and models under a full disk, an interruption, damage, and another process."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyarrow.parquet
import pytest
from safetensors.torch import load_file, save_file

from gfnet import TextClassifier
from gfnet.cli.main import main
from gfnet.encoders.cache import hash_weights
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.locks import claimed_for_a_run
from tests.helpers import sigterm_after
from tests.test_released import FORMAT_1


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("command", ["predict .csv", "embed .npy", "embed .parquet", "explain .html"])
def test_an_earlier_output_survives_a_fault(trained, train_file, tmp_path, command, fault):
    name, suffix = command.split()
    out = tmp_path / f"out{suffix}"
    out.write_text("earlier")
    rest = ["soup", "--html", out] if name == "explain" else [train_file, "-o", out]
    with mock.patch("os.fsync", side_effect=fault):
        assert main([name, str(trained), *map(str, rest), "-q"]) in (1, 130)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_output_keeps_its_link_and_its_permissions(gfnet, trained, train_file, tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    gfnet("predict", trained, train_file, "-o", tmp_path / "link.csv")
    gfnet("predict", trained, train_file, "-o", os.devnull)
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "private.csv").read_text().count("\n") == 121


def test_an_output_may_not_be_the_model_or_standard_input(gfnet, model, train_file, monkeypatch):
    for name in ("gfnet.json", "model-1/vocabulary.json"):
        assert "would damage the model" in gfnet("predict", model, train_file, "-o", model / name, fails=True)
        assert "would damage the model" in gfnet("explain", model, "soup", "--html", model / name, fails=True)
    with train_file.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "would overwrite the input" in gfnet("predict", model, "-", "-o", train_file, fails=True)
    gfnet("predict", model, train_file, "-o", model / "answers.jsonl")


def test_outputs_are_the_same_in_many_blocks(gfnet, trained, train_file, tmp_path, monkeypatch):
    expected = TextClassifier.load(trained).transform(
        [line.split(",")[0] for line in train_file.read_text().splitlines()[1:]]
    )
    scores = json.loads(gfnet("evaluate", trained, train_file, "--json"))
    monkeypatch.setattr("gfnet.views.ensemble.WORDS_PER_DOCUMENT", 1000)
    gfnet("embed", trained, train_file, "-o", tmp_path / "a.npy")
    gfnet("embed", trained, train_file, "-o", tmp_path / "a.parquet", "--keep", "label")
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet")
    assert pyarrow.parquet.read_metadata(tmp_path / "a.parquet").num_row_groups > 5
    assert table["label"].to_pylist() == ["sport", "food", "space"] * 40
    for vectors in (np.load(tmp_path / "a.npy"), np.stack(table["embedding"].to_numpy())):
        np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert json.loads(gfnet("evaluate", trained, train_file, "--json")) == scores


def test_one_changed_bit_in_any_file_is_noticed(gfnet, model, train_file):
    files = [path for path in model.glob("model-1/**/*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
        assert f"{path.name} does not match its checksum" in gfnet("predict", model, train_file, fails=True)
        path.write_bytes(content)


def test_a_loaded_model_does_not_depend_on_its_files(model, tmp_path):
    """It runs apart, since the fault would end the process. One model has int16 encoders, and one transformers' own."""
    wide = shutil.copytree(FORMAT_1 / "all-views", tmp_path / "wide")
    script = """if True:
        import pathlib, sys, gfnet
        for folder in sys.argv[1:]:
            model = gfnet.TextClassifier.load(folder)
            before = model.predict_proba(["garlic soup"])
            for path in pathlib.Path(folder).rglob("*.safetensors"):
                path.write_bytes(b"")
            assert (model.predict_proba(["garlic soup"]) == before).all()
            model.save(folder + "-again")
    """
    subprocess.run([sys.executable, "-c", script, model, wide], check=True, timeout=300)


def test_loading_while_others_save_always_gives_a_whole_model(model):
    saver, done = TextClassifier.load(model), threading.Event()
    expected = saver.predict_proba(["garlic soup"])

    def keep_saving():
        while not done.is_set():
            saver.save(model, overwrite=True)

    with ThreadPoolExecutor(2) as pool:
        savers = [pool.submit(keep_saving) for _ in range(2)]
        try:
            for _ in range(8):
                np.testing.assert_array_equal(TextClassifier.load(model).predict_proba(["garlic soup"]), expected)
        finally:
            done.set()
        assert [each.result() for each in savers] == [None, None]
    [subfolder] = model.glob("model-*")
    assert subfolder.name != "model-1"


def test_a_second_run_on_one_folder_is_refused_and_the_next_is_not(gfnet, train_file, tmp_path):
    command = ["train", train_file, "--out", tmp_path / "new/out", "--set", "views=lexical"]
    with claimed_for_a_run(tmp_path / "new/out"):
        for _ in range(2):
            assert "another run is writing to" in gfnet(*command, fails=True)
    assert not list(tmp_path.iterdir())
    gfnet(*command)
    assert sorted(path.name for path in (tmp_path / "new/out").iterdir()) == ["gfnet.json", "logs", "model-1"]


def test_a_stopped_overwrite_resumes_as_it_advises(gfnet, model, train_file, encoders):
    command = ["train", str(train_file), "--out", str(model), "--encoders", encoders, "--set", "views=word", "folds=1"]
    assert "already holds a model" in gfnet(*command, "--resume", fails=True)
    with sigterm_after(3):
        assert main([*command, "--overwrite", "-q"]) == 143
    assert "pass --resume to go on" in gfnet(*command, fails=True)
    gfnet(*command, "--resume")
    assert TextClassifier.load(model).views == ("word",)


def test_an_encoder_without_its_pooler_has_one_hash(tiny_encoder, tmp_path):
    file = shutil.copytree(tiny_encoder("mpnet"), tmp_path / "encoder") / "model.safetensors"
    weights = {name: weight.clone() for name, weight in load_file(file).items() if "pooler" not in name}
    save_file(weights, file, {"format": "pt"})
    assert len({hash_weights(HuggingFaceEncoder(str(file.parent), 32, "fp32")) for _ in range(2)}) == 1

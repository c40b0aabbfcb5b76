"""Checkpoints, `--resume` and metrics in one process. `distributed/` has them on several ranks."""

import json
import os
import shutil
import signal

import pytest
import torch
from safetensors.torch import load_file
from tensorboardX.proto.event_pb2 import Event

from gfnet import TextClassifier
from gfnet.cli.main import main
from gfnet.config import Config, scaling
from gfnet.training import checkpoints
from gfnet.training.engine import Engine

SETTINGS = ["views=encoder,corpus,word", "folds=2", "training.epochs=2", "tuning.epochs=2"]
PRESETS = {"fast": [], "full": ["--preset", "full"]}


class Crash(BaseException):
    pass


def weights(folder):
    return {str(path.relative_to(folder)): load_file(path) for path in folder.glob("model-1/**/*.safetensors")}


@pytest.fixture(scope="module")
def command(train_file, encoders):
    def arguments(out, preset="full", *more, data=train_file):
        flags = ["--out", out, "--encoders", encoders, *PRESETS[preset], "-q", "--set", *SETTINGS, *more]
        return list(map(str, ["train", data, *flags]))

    return arguments


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folders = {preset: tmp_path_factory.mktemp(preset) for preset in PRESETS}
    assert [main(command(folder, preset)) for preset, folder in folders.items()] == [0, 0]
    return folders


@pytest.fixture
def at_step(monkeypatch):
    """Does something after that many optimiser steps of the whole run."""

    def arrange(number, act):
        counts, step = iter(range(1, 10**6)), Engine.step
        monkeypatch.setattr(
            Engine, "step", lambda self, rate: step(self, rate) or (next(counts) == number and act(self))
        )

    return arrange


def crash(_):
    raise Crash


@pytest.fixture
def interrupted(command, at_step, tmp_path, monkeypatch):
    at_step(11, crash)
    with pytest.raises(Crash):
        main(command(tmp_path / "out"))
    monkeypatch.undo()
    return tmp_path / "out"


def position(out):
    run = json.loads((out / "checkpoints" / (out / "checkpoints/latest").read_text() / "run.json").read_text())
    return run["job"], run["job"] and run["position"]["step"]


# An epoch has 8 steps, and a job 16.
@pytest.mark.parametrize(
    ("preset", "step", "expected"),
    [
        ("full", 4, ("fold-1-tuning", 4)),
        ("full", 8, ("fold-1-tuning", 8)),
        ("full", 16, (None, None)),
        ("full", 27, ("fold-1-word", 11)),
        ("full", 43, ("refit-word", 11)),
        ("fast", 35, ("fold-2-corpus", 3)),
        ("fast", 91, ("refit-word", 11)),
    ],
)
def test_sigterm_saves_and_resuming_gives_the_unbroken_runs_bits(
    command, unbroken, at_step, tmp_path, capsys, preset, step, expected
):
    at_step(step, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    assert main(command(tmp_path, preset)) == 143
    assert "--resume" in capsys.readouterr().err
    assert position(tmp_path) == expected
    assert len(list(tmp_path.glob("checkpoints/*/run.json"))) == 1

    assert main([*command(tmp_path, preset), "--resume"]) == 0
    torch.testing.assert_close(weights(tmp_path), weights(unbroken[preset]), rtol=0, atol=0)
    assert (tmp_path / "gfnet.json").read_text() == (unbroken[preset] / "gfnet.json").read_text()
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(("least_steps", "expected"), [(1, [64, 7.07e-4]), (100, [32, 5e-4])])
def test_a_run_resumes_with_the_batch_that_it_began_with(
    command, at_step, tmp_path, monkeypatch, least_steps, expected
):
    """Where no batch can grow, a run begins as those of earlier versions did."""
    monkeypatch.setattr(scaling, "LEAST_TUNING_STEPS", least_steps)
    at_step(9, crash)
    with pytest.raises(Crash):
        main(command(tmp_path, "full", "views=encoder", "parts=2"))
    monkeypatch.setattr(scaling, "LEAST_TUNING_STEPS", 1)
    assert main([*command(tmp_path, "full", "views=encoder"), "--resume"]) == 0
    model = TextClassifier.load(tmp_path).model_
    assert [model.config.tuning.batch_size, model.config.tuning.learning_rate] == expected
    assert model.options.pass_tokens == Config(tune=True).pass_tokens


def test_a_crash_loses_at_most_the_time_since_the_last_checkpoint(command, interrupted, at_step, tmp_path):
    assert position(interrupted) == ("fold-1-tuning", 8)
    at_step(11, crash)
    with pytest.raises(Crash):
        main(command(tmp_path / "often", "full", "checkpoint_minutes=0"))
    assert position(tmp_path / "often") == ("fold-1-tuning", 10)


def test_changed_data_or_settings_are_refused_by_name(gfnet, command, interrupted, write_csv, make_rows):
    def refusal(*more, **data):
        return gfnet(*command(interrupted, "full", *more, **data), "--resume", fails=True)

    rows = make_rows(120)
    assert "the setting corpus.heads changed from 8 to 4" in refusal("corpus.heads=4")
    assert "the data's texts changed" in refusal(data=write_csv([("new words", rows[0][1]), *rows[1:]]))
    assert "the data's labels changed" in refusal(data=write_csv([(text, label.upper()) for text, label in rows]))
    assert "pass --resume" in gfnet(*command(interrupted), fails=True)
    assert position(interrupted) == ("fold-1-tuning", 8)
    gfnet(*command(interrupted, "full", "tuning.batch_tokens=16", "tuning.recompute=true"), "--resume")


def test_a_changed_encoder_is_refused(gfnet, command, at_step, tiny_encoder, tmp_path):
    own = command(tmp_path / "out", "full", f"encoders={shutil.copytree(tiny_encoder('bert'), tmp_path / 'bert')}")
    at_step(9, crash)
    with pytest.raises(Crash):
        main(own)
    shutil.copytree(tiny_encoder("bert", seed=1), tmp_path / "bert", dirs_exist_ok=True)
    assert "the encoders' weights changed" in gfnet(*own, "--resume", fails=True)


@pytest.mark.parametrize("fault", ["full disk", "NaN"])
def test_a_fault_leaves_the_last_good_checkpoint(gfnet, command, unbroken, interrupted, at_step, monkeypatch, fault):
    def full_disk(tensors, path):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    def contents():
        return {path: path.read_bytes() for path in (interrupted / "checkpoints").rglob("*") if path.is_file()}

    before = contents()
    if fault == "NaN":
        at_step(3, lambda engine: engine.parameters["views.corpus.gat.head.bias"].detach().fill_(torch.nan))
    else:
        monkeypatch.setattr(checkpoints, "save_file", full_disk)
    message = gfnet(*command(interrupted, "full", "checkpoint_minutes=" + "05"[fault == "NaN"]), "--resume", fails=True)
    assert ("the loss became nan at step 11" if fault == "NaN" else "No space left") in message
    assert contents() == before
    monkeypatch.undo()
    gfnet(*command(interrupted), "--resume")
    torch.testing.assert_close(weights(interrupted), weights(unbroken["full"]), rtol=0, atol=0)


@pytest.mark.parametrize("file", ["latest", "*/run.json", "*/state.safetensors", "*/bank-0.safetensors"])
def test_a_damaged_checkpoint_gets_one_line(gfnet, command, interrupted, file):
    next(interrupted.glob(f"checkpoints/{file}")).write_text("{")
    assert "is damaged" in gfnet(*command(interrupted), "--resume", fails=True)


def test_starting_again_spares_the_users_own_files(gfnet, command, interrupted):
    (interrupted / "checkpoints/20260101").mkdir()
    (interrupted / "checkpoints/20260101/mine.safetensors").write_text("mine")
    gfnet(*command(interrupted), "--overwrite")
    assert [path.name for path in (interrupted / "checkpoints").rglob("*")] == ["20260101", "mine.safetensors"]


def test_recomputing_activations_changes_no_weight(gfnet, command, unbroken, tmp_path, monkeypatch):
    calls, checkpoint = [], torch.utils.checkpoint._checkpoint_without_reentrant_generator
    monkeypatch.setattr(
        torch.utils.checkpoint,
        "_checkpoint_without_reentrant_generator",
        lambda *arguments, **options: calls.append(1) or checkpoint(*arguments, **options),
    )
    gfnet(*command(tmp_path, "full", "tuning.recompute=true"))
    assert calls
    torch.testing.assert_close(weights(tmp_path), weights(unbroken["full"]), rtol=0, atol=0)


def test_metrics_go_to_json_lines_and_tensorboard(unbroken):
    lines = [json.loads(line) for line in (unbroken["full"] / "logs/metrics.jsonl").read_text().splitlines()]
    steps = [line for line in lines if line["job"] == "fold-1-tuning" and "loss" in line]
    assert [line["step"] for line in steps] == list(range(1, 17))
    assert min(min(line["tokens_per_second"], line["memory_mb"]) for line in steps) > 0
    validated = [(line["job"], line["epoch"]) for line in lines if "held_out_accuracy" in line]
    assert validated == [("fold-1-tuning", 1), ("fold-1-tuning", 2)]  # too few rows to choose the word view's epoch
    assert [line["epoch"] for line in lines if line["job"] == "fold-1-word" and "training_loss" in line] == [1, 2]

    stream, losses = next(unbroken["full"].glob("logs/events.*")).read_bytes(), []
    while stream:  # a record is its length, a checksum, the event and a checksum
        size = int.from_bytes(stream[:8], "little")
        values, stream = Event.FromString(stream[12 : 12 + size]).summary.value, stream[16 + size :]
        losses += [value.simple_value for value in values if value.tag == "fold-1-tuning/loss"]
    assert losses == pytest.approx([line["loss"] for line in steps])

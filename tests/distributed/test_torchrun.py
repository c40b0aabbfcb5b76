"""One script on two CPU ranks: many fits in a row, int16 under ZeRO, bad JSON, and views side by side.

The launch runs this file.
"""

import csv
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from gfnet import TextClassifier
from gfnet.distributed import ALONE
from gfnet.errors import GfnetError
from gfnet.hardware import arithmetic_on
from gfnet.training.checkpoints import remove_checkpoints
from gfnet_kernels.transformer import linear
from tests.distributed import side_by_side
from tests.helpers import NO_PREFETCH, change_by_tuning, logged_steps, watching_deletions

NO_CHANCE = {
    "parts": 2,
    "refit": False,
    "spread": True,
    "corpus": {"fanout": None, "dropout": 0, "attention_dropout": 0, "link_dropout": 0},
    "training": {"epochs": 1},
    "tuning": {"epochs": 1, "epsilon": 1e-4, "encoder_learning_rate": 1e-3},
}
STAGES = {"zero-2": {"zero": 2}, "zero-3": {"deepspeed": "sharded.json"}}
MISTAKES = {
    "stage3_prefech_bucket_size: Extra inputs": {"zero_optimization": {"stage3_prefech_bucket_size": 5}},
    "offload_optimizer.device: Input should be": {"zero_optimization": {"offload_optimizer": {"device": "disk"}}},
    "reduce_bucket_size: Input should be a valid integer": {"zero_optimization": {"reduce_bucket_size": "big"}},
    "not supported between": {"gradient_clipping": "one"},
    "Invalid communication_data_type": {"communication_data_type": "fp7"},
}


def fit(folder, **settings):
    with (folder / "rows.csv").open() as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    encoders = (folder / "encoders").read_text()
    return TextClassifier("full", encoders=encoders, settings=NO_CHANCE | settings).fit(texts, labels)


@pytest.fixture(scope="module")
def folder(write_csv, make_rows, tiny_encoder, torchrun):
    folder = write_csv(make_rows(60)).parent
    (folder / "encoders").write_text(f"{tiny_encoder('wide-bert')},{tiny_encoder('wide-roberta')}")
    (folder / "sharded.json").write_text(json.dumps({"zero_optimization": {"stage": 3, **NO_PREFETCH}}))
    fit(folder).save(folder / "alone")
    side_by_side.prepare(folder)
    torchrun(__file__, folder)
    return folder


def notes(folder, rank):
    return json.loads((folder / f"notes-{rank}").read_text())


@pytest.mark.parametrize("stage", STAGES)
def test_every_fit_of_a_script_ends_with_one_model_on_all_ranks(folder, stage):
    np.testing.assert_allclose(notes(folder, 0)[stage], notes(folder, 1)[stage], atol=1e-6)


@pytest.mark.skipif(arithmetic_on(torch.device("cpu"), "auto") != "int16", reason="needs x86 without AMX")
@pytest.mark.parametrize("stage", STAGES)
def test_tuning_in_int16_under_zero_matches_one_process(folder, tiny_encoder, stage):
    assert notes(folder, 1)[f"int16 gradients at {stage}"] > 100
    sharded, alone = (change_by_tuning(folder / name, tiny_encoder("wide-bert")) for name in (stage, "alone"))
    assert (sharded - alone).norm() < 0.01 * alone.norm()


def test_no_rank_still_maps_a_scratch_file_when_they_are_deleted(folder):
    assert notes(folder, 0)["in use"] == notes(folder, 0)["side by side"]["in use"] == []
    assert not list(folder.glob(".gfnet-scratch*"))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_mistake_in_the_json_is_named_before_any_work(folder, rank):
    for expected, message in zip(MISTAKES, notes(folder, rank)["refusals"], strict=True):
        assert message.startswith("DeepSpeed cannot use mistake-")
        assert expected in message


@pytest.mark.parametrize("run", ["unbroken", "stopped", "from-one"])
def test_views_side_by_side_give_the_model_of_one_process(folder, run):
    side_by_side.assert_same_model(folder / run, folder / "one")
    assert sorted(path.name for path in (folder / run).glob("logs/*.jsonl")) == ["metrics.jsonl"]


def test_each_rank_steps_its_own_views_and_the_main_rank_logs_them_all(folder):
    first, second = (notes(folder, rank)["side by side"]["jobs"] for rank in range(2))
    assert first == ["fold-1-corpus"]
    assert second == ["fold-1-sentence", "fold-1-word"]

    def losses(run):
        return sorted((line["job"], line["step"], line["loss"]) for line in logged_steps(folder / run))

    assert losses("unbroken") == losses("stopped") == losses("one")


def test_one_process_resumes_the_views_that_ranks_trained_side_by_side(folder):
    steps = []
    side_by_side.train(folder, "to-one", ALONE, on_step=steps.append)
    side_by_side.assert_same_model(folder / "to-one", folder / "one")
    assert next(report.step for report in steps if report.job == "fold-1-word") == side_by_side.LAST_STEP + 1
    assert "fold-1-sentence" in {report.job for report in steps}
    remove_checkpoints(folder / "to-one")
    assert not (folder / "to-one/checkpoints").exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_or_a_fault_on_one_rank_stops_the_views_of_all(folder, rank):
    found = notes(folder, rank)["side by side"]
    assert found["signal"] == f"stopped by SIGTERM; --resume goes on from {folder / 'stopped/checkpoints'}"
    assert found["signal while idle"].startswith("stopped by SIGTERM")
    assert found["fault"].startswith("the loss became nan at step 2 of fold-1-word")


def refusal_of(settings):
    file = Path(f"mistake-{os.environ['RANK']}.json")
    file.write_text(json.dumps(settings))
    with mock.patch("gfnet.training.fit.scatter", side_effect=AssertionError), pytest.raises(GfnetError) as raised:
        fit(Path.cwd(), deepspeed=str(file))
    return str(raised.value)


@contextmanager
def counting_int16_gradients():
    """A mock would keep its arguments, and through their graph the whole engine."""
    calls, gradient = [], linear._weight_gradient
    with mock.patch.object(linear, "_weight_gradient", lambda *tensors: calls.append(1) or gradient(*tensors)):
        yield calls


def run_rank():
    found = {"refusals": [refusal_of(settings) for settings in MISTAKES.values()]}
    found["side by side"] = side_by_side.run_rank(Path.cwd())
    with watching_deletions() as found["in use"]:
        for name, settings in STAGES.items():
            with counting_int16_gradients() as calls:
                model = fit(Path.cwd(), **settings)
            found[f"int16 gradients at {name}"] = len(calls)
            found[name] = model.predict_proba(["garlic soup", "the comet"]).tolist()
            if os.environ["RANK"] == "0":
                model.save(name)
    Path(f"notes-{os.environ['RANK']}").write_text(json.dumps(found))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    run_rank()

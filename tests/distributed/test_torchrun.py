"""One script on two CPU ranks: many fits in a row, int16 under ZeRO, and bad JSON. The launch runs this file."""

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
from gfnet.errors import GfnetError
from gfnet.hardware import arithmetic_on
from gfnet_kernels.transformer import linear
from tests.helpers import NO_PREFETCH, change_by_tuning, watching_deletions

NO_CHANCE = {
    "parts": 2,
    "refit": False,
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
    assert notes(folder, 0)["in use"] == []
    assert not list(folder.glob(".gfnet-scratch*"))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_mistake_in_the_json_is_named_before_any_work(folder, rank):
    for expected, message in zip(MISTAKES, notes(folder, rank)["refusals"], strict=True):
        assert message.startswith("DeepSpeed cannot use mistake-")
        assert expected in message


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

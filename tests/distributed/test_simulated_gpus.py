"""Two ranks on DeepSpeed's CUDA accelerator, with simulated GPUs. The launch runs this file.

Gloo carries the collectives, under NCCL's rules.
"""

import json
import os
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from gfnet import TextClassifier
from gfnet.cli.main import main
from gfnet.roll_call import RollCall
from gfnet.training import loop
from gfnet.training.collectives import Transfer
from gfnet.training.engine import Engine
from tests.helpers import NO_PREFETCH, change_by_tuning, logged_steps, sigterm_after

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the simulation would hide a real device")

STAGES = {"2": ["--zero", "2"], "3": ["--deepspeed", "sharded.json"]}
SHORT = ["refit=false", "training.epochs=1", "tuning.epochs=2"]
# Nothing is left to chance, and Adam's epsilon is large enough for the gradient's size to show in the weights.
NO_CHANCE = ["encoders=bert", "views=encoder", "tuning.epsilon=1e-2", "tuning.encoder_learning_rate=1e-2"]
TEXTS = ["the goal of the coach", "", "garlic soup in the oven. " * 20]


def command(out, *options, settings=()):
    options = "--out", out, "--preset", "full", "--encoders", "bert,noisy-roberta", *options
    return ["train", "rows.csv", *options, "-q", "--set", *SHORT, *settings]


@pytest.fixture(scope="module")
def folder(write_csv, make_rows, tiny_encoder, torchrun):
    folder = write_csv([*make_rows(60), ("", "food"), ("the oven", "")]).parent
    for name in ("bert", "noisy-roberta"):
        (folder / name).symlink_to(tiny_encoder(name))
    (folder / "sharded.json").write_text(json.dumps({"zero_optimization": {"stage": 3, **NO_PREFETCH}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(command("fp32", settings=[*NO_CHANCE, "precision=fp32", "parts=2"])) == 0
    (folder / "output").write_text(torchrun(__file__, folder, DS_ACCELERATOR="cuda"))
    return folder


@pytest.mark.parametrize("stage", STAGES)
def test_full_trains_and_its_model_answers_alike_on_the_cpu(gfnet, folder, stage):
    model = folder / f"unbroken-{stage}"
    assert json.loads(gfnet("evaluate", model, folder / "rows.csv", "--json"))["accuracy"] > 0.9
    on_gpu = np.load(model / "answers.npy")
    np.testing.assert_allclose(TextClassifier.load(model).predict_proba(TEXTS), on_gpu, atol=0.03)


@pytest.mark.parametrize("stage", STAGES)
def test_resuming_gives_the_unbroken_runs_bits(folder, stage):
    resumed, unbroken = (TextClassifier.load(folder / f"{run}-{stage}") for run in ("resumed", "unbroken"))
    np.testing.assert_array_equal(resumed.transform(TEXTS, "corpus"), unbroken.transform(TEXTS, "corpus"))


@pytest.mark.parametrize("stage", STAGES)
def test_t4s_repeat_a_step_that_overflows_and_end_where_fp32_does(folder, stage):
    scales = [step["loss_scale"] for step in logged_steps(folder / f"t4-{stage}")]
    assert len(scales) == 16
    assert scales[0] == 2**26  # the heads start at zero, so the first step gives the encoders no gradient
    assert 2**10 < min(scales[1:]) <= max(scales[1:]) < 2**26
    in_fp16, in_fp32 = (change_by_tuning(folder / run, folder / "bert") for run in (f"t4-{stage}", "fp32"))
    assert (in_fp16 - in_fp32).norm() < 0.02 * in_fp32.norm()


def step_events(folder, stage, rank):
    """(kind, what, file, how often) of a tuning step, less the batch's copy and the ranks' agreement on saving."""
    events = json.loads((folder / f"events-{stage}-{rank}").read_text())
    return [event for event in events if event[2] not in ("hardware/transfer.py", "training/saving.py")]


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(("stage", "most"), [("2", 0), ("3", 3)])
def test_a_step_reads_back_or_blocks_at_most_three_times_and_at_stage_2_never(folder, stage, most, rank):
    events = step_events(folder, stage, rank)
    assert any(what == "_fused_adamw_" for _, what, _, _ in events)
    assert sum(number for kind, _, _, number in events if kind != "op") <= most, events


def test_stage_2_launches_for_each_bucket_and_not_for_each_parameter(folder):
    """One bucket is sent in bf16 and one in fp32. The encoders alone have dozens of tuned parameters."""
    launches = {what: number for kind, what, _, number in step_events(folder, "2", 0) if kind == "op"}
    assert launches["_reduce_scatter_base_"] == launches["_allgather_base_"] == 2
    assert launches["allreduce_"] <= 4  # the norm, the loss, the bank, and perhaps the agreement on saving
    assert launches["linalg_vector_norm"] == 1
    assert launches["copy_"] < 10


def test_standard_output_holds_only_the_results(folder):
    assert (folder / "output").read_text().startswith("Scores on ")


def test_collectives_have_ten_minutes_and_long_waits_are_roll_calls(folder):
    notes = json.loads((folder / "notes").read_text())
    assert notes["timeout"] == 600
    assert notes["roll calls"] > 100


@contextmanager
def counting_a_tuning_step(sim, file):
    """Writes down all that the device does from the end of the third update to the end of the fourth."""
    from tests.gpu.simdevice import suspended

    numbers, step = count(1), Engine.step
    wait = suspended()(Transfer.wait)  # Gloo then copies from a buffer of its own, which NCCL does not have

    def labelled_step(engine, rate):
        step(engine, rate)
        sim.phase = file if next(numbers) == 3 else ""

    with mock.patch.object(Engine, "step", labelled_step), mock.patch.object(Transfer, "wait", wait):
        yield
    events = Counter()
    for (phase, kind, what, place), number in sim.events.items():
        if phase == file:
            events[kind, what, place.partition(":")[0]] += number
    Path(file).write_text(json.dumps([[*event, number] for event, number in events.items()]))


def run_rank():
    from tests.gpu.driver import on_gpu, operators

    is_first = os.environ["RANK"] == "0"
    with (
        on_gpu("H100", count=2) as sim,
        mock.patch.object(torch.distributed, "init_process_group", wraps=torch.distributed.init_process_group) as join,
        mock.patch.object(RollCall, "wait", autospec=True, side_effect=RollCall.wait) as wait,
    ):
        for stage, options in STAGES.items():
            spread = f"spread={stage == '3'}"  # at stage 2, the word and sentence views train side by side
            with counting_a_tuning_step(sim, f"events-{stage}-{os.environ['RANK']}"):
                assert main(command(f"unbroken-{stage}", *options, settings=[spread])) == 0
            resumed = command(f"resumed-{stage}", *options, "--resume", settings=["views=encoder,corpus"])
            with nullcontext() if is_first else sigterm_after(11):
                assert main(resumed) == 143
            assert main(resumed) == 0
            if is_first:
                np.save(f"unbroken-{stage}/answers.npy", TextClassifier.load(f"unbroken-{stage}").predict_proba(TEXTS))
    assert operators(sim, "triton attend_backward") and operators(sim, "_flash_attention_backward")

    with on_gpu("T4", count=2), mock.patch.object(loop, "FIRST_LOSS_SCALE", 2.0**26):
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        for stage, options in STAGES.items():
            assert main(command(f"t4-{stage}", *options, settings=NO_CHANCE)) == 0
    if is_first:
        timeout = join.call_args.kwargs["timeout"].total_seconds()
        Path("notes").write_text(json.dumps({"timeout": timeout, "roll calls": wait.call_count}))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    run_rank()

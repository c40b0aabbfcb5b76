"""A training step never makes the host wait for the device, and launches little."""

import threading
from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks import synthetic
from gfnet.config import make_config
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.encoders import backends, triton_tuning
from gfnet.training import saving
from gfnet.training.fit import fit
from gfnet.training.loader import Loader
from tests.gpu.driver import on_gpu

BATCH_COPY = ("h2d", "to non_blocking", "hardware/transfer.py")


@pytest.mark.parametrize(
    ("preset", "jobs"), [("fast", {"corpus", "word", "sentence"}), ("full", {"encoder+corpus", "word", "sentence"})]
)
def test_a_step_reads_nothing_back_and_copies_its_batch_once_without_blocking(gfnet, train_command, preset, jobs):
    steps, counted = Loader.steps, Counter()

    def labelled_steps(loader, epoch, skipped=0):
        """Labels all that happens from the end of an epoch's first step to the end of its last."""
        job = "+".join(loader.module.views)
        for step in steps(loader, epoch, skipped):
            yield step
            counted[job] += bool(sim.phase)
            sim.phase = job
        sim.phase = ""

    with on_gpu() as sim, mock.patch.object(Loader, "steps", labelled_steps):
        gfnet(*train_command("--preset", preset, settings=["refit=false"]))
    assert set(counted) == jobs
    for job, count in counted.items():
        events = Counter()
        for (phase, kind, what, place), number in sim.events.items():
            if phase == job and kind != "op":
                events[kind, what, place.partition(":")[0]] += number
        assert events[BATCH_COPY] == count
        assert {event[:2] for event in events} == {BATCH_COPY[:2]}


def test_a_tuning_step_of_two_twelve_layer_encoders_takes_under_300_launches(tmp_path):
    """The encoders' Triton kernels are counted but not run, so their values mean nothing and go unchecked."""
    narrow = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 16, "vocab_size": 500}
    with mock.patch.dict(synthetic.SHAPES, {kind: (kind, narrow) for kind in ("bert", "roberta")}):
        encoders = [synthetic.random_encoder(kind, tmp_path) for kind in ("bert", "roberta")]
    config = make_config({"preset": "full", "encoders": encoders, "views": "encoder,corpus", "cache": False})
    split = make_split(synthetic.zipf_corpus(np.full(300, 10)), 0.1, 0)

    def label_the_next_step(report):
        sim.phase = report.step + 1
        if report.step == 3:
            raise InterruptedError

    with (
        on_gpu() as sim,
        mock.patch.multiple(backends, HAS_TRITON=True, _triton_works=lambda *_: True),
        mock.patch.object(triton_tuning, "_same_bits", return_value=True),
        mock.patch("gfnet.training.replay._agree", return_value=True),
        pytest.raises(InterruptedError),
    ):
        fit(config, split, Ranks(torch.device("cuda", 0)), on_step=label_the_next_step)

    step = Counter()
    for (phase, kind, what, _), number in sim.events.items():
        if phase == 3:
            step[kind, what] += number
    assert step["op", "graph"] == 5  # each encoder's two passes, and the views'
    assert step.total() < 300
    assert {event for event in step if event[0] != "op"} == {BATCH_COPY[:2]}


@pytest.mark.parametrize(("seconds", "gap"), [(0.001, 50), (0.125, 8), (3.0, 1)])
def test_gpu_ranks_agree_on_saving_about_once_a_second_and_at_an_epochs_end(seconds, gap):
    stop = threading.Event()
    stop.set()
    with (
        on_gpu(),
        mock.patch.object(Ranks, "all_reduce_max", lambda _, tensor: tensor),
        mock.patch.object(saving, "time") as time,
    ):
        time.monotonic.return_value = 0.0
        clock = saving.SaveClock(Ranks(torch.device("cuda", 0), size=2), 600, stop)
        agreed = []
        for step in range(1, 121):
            time.monotonic.return_value = step * seconds
            if clock.after_step(ends_epoch=step == 120).must_stop:
                agreed.append(step)
    assert agreed == [1, *range(2, 120, gap), 120]

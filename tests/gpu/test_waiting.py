"""A training step never makes the host wait for the device."""

from collections import Counter
from unittest import mock

import pytest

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

"""What one rank needs to train a view alone. `distributed/test_torchrun.py` has whole runs on two ranks."""

import numpy as np
import pytest
import torch

from gfnet.config import Schedule
from gfnet.distributed import ALONE
from gfnet.training.batches import BatchSampler
from gfnet.training.checkpoints import Checkpoints, remove_checkpoints
from gfnet.training.metrics import open_metrics
from tests.helpers import logged_steps

JOB = "fold-1-word"


@pytest.mark.parametrize("parts", [1, 3, 7])
def test_a_view_that_reads_no_graph_takes_the_same_steps_in_one_micro_batch(make_data, parts):
    data = make_data(parts=parts)
    by_part, whole = (BatchSampler(data, [], Schedule(), parts, by_part=choice).steps(1) for choice in (True, False))
    for expected, step in zip(by_part, whole, strict=True):
        [micro_batch] = step.micro_batches
        np.testing.assert_array_equal(micro_batch.context.rows, expected.rows)


@pytest.mark.parametrize("seed", range(5))
def test_a_job_resumes_from_its_furthest_checkpoint_whoever_wrote_it(tmp_path, seed):
    def open_either(is_alone):
        whole_run = Checkpoints(tmp_path, {}, [], ALONE, resume=True)
        whole_run.save_identity()
        return whole_run.of_job(JOB) if is_alone else whole_run

    writers = np.random.default_rng(seed).random(6) < 0.5
    for step, is_alone in enumerate(writers[1:], 1):
        open_either(is_alone).save(JOB, {"step": step}, {"weight": torch.tensor([step])}, {})
        for reader in (open_either(True), open_either(False)):
            position, state = reader.under_way(JOB)
            assert position["step"] == state["weight"].item() == step
            assert reader.finished(JOB) is None

    open_either(writers[0]).finish(JOB, 3, {"weight": torch.tensor([9])})
    for reader in (open_either(True), open_either(False)):
        assert reader.finished(JOB) == (3, {"weight": 9})
    remove_checkpoints(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("resume", "steps"), [(True, [1]), (False, [])])
def test_metrics_that_a_killed_run_left_apart_count_only_if_it_resumes(tmp_path, resume, steps):
    with open_metrics(tmp_path, resume=False) as metrics, metrics.apart(JOB) as own:
        own.log(JOB, 1, loss=0.5)
        own.log(JOB, 1, epoch=1, training_loss=0.5)
    with open_metrics(tmp_path, resume) as metrics:
        metrics.merge()
    assert [line["step"] for line in logged_steps(tmp_path)] == steps
    assert [point["epoch"] for point in metrics.curves.get(JOB, [])] == steps

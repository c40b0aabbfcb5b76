"""What tests in several folders share, including those that run as a launcher's script."""

import json
import os
import shutil
import signal
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from safetensors.torch import load_file

from gfnet.hardware.transfer import to_device
from gfnet.training.engine import Engine
from gfnet.views.base import SamplingContext

# Under DeepSpeed's defaults, a tiny model is never really sharded.
NO_PREFETCH = dict.fromkeys(
    ("stage3_param_persistence_threshold", "stage3_prefetch_bucket_size", "stage3_max_reuse_distance"), 0
)


@contextmanager
def sigterm_after(steps):
    """Sends this process the signal during the step that follows that many steps of any optimiser."""
    calls, step = count(1), Engine.step

    def step_and_signal(engine, rate):
        step(engine, rate)
        if next(calls) == steps + 1:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(Engine, "step", step_and_signal):
        yield


def training_logits(module, data, rows, step_rows=None, part=0):
    """A training module's first head on those rows of the training set."""
    context = SamplingContext(rows, rows if step_rows is None else step_rows, np.random.default_rng(0), part)
    inputs = module.collate(data.documents, context), data.documents.vectors[rows]
    return module(*to_device(inputs, data.ranks.device)).logits[:, 0]


def logged_steps(out):
    """The lines of a run's metrics that belong to a step."""
    lines = map(json.loads, Path(out, "logs/metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "loss" in line]


def change_by_tuning(out, encoder):
    """How far each weight of a model's first encoder lies from that in the `encoder` folder."""
    tuned = load_file(Path(out, "model-1/encoder-0/model.safetensors"))
    untuned = load_file(Path(encoder, "model.safetensors"))
    return torch.cat([(tuned[name] - untuned[name]).flatten() for name in tuned])


def mapped_files(folder):
    """Those under the folder that this process has mapped, with or without a name."""
    return [line for line in Path("/proc/self/maps").read_text().splitlines() if f"{folder}/" in line]


@contextmanager
def watching_deletions():
    """Gives a list of the files that were mapped while their folder was deleted, which NFS refuses."""
    in_use, rmtree = [], shutil.rmtree

    def watched(folder, **options):
        in_use.extend(mapped_files(Path(folder).absolute()))
        rmtree(folder, **options)

    with mock.patch.object(shutil, "rmtree", watched):
        yield in_use

"""Runs whose views train side by side, with dropout and sampling on. `test_torchrun.py` launches and checks them."""

import json
import os
import shutil
import signal
import threading
import time

import pytest
import torch
from safetensors.torch import load_file

from gfnet.config import make_config
from gfnet.data.split import make_split
from gfnet.distributed import ALONE
from gfnet.errors import GfnetError, Stopped
from gfnet.io.read import read_corpus
from gfnet.model.folder import save_model
from gfnet.training.fit import fit
from gfnet.training.process_group import join_ranks
from tests.helpers import watching_deletions

SETTINGS = {"views": "encoder,corpus,word,sentence", "refit": False, "precision": "fp32", "training": {"epochs": 2}}
ENDLESS = {"training": {"epochs": 10**6, "patience": 10**6}}  # only another rank can end such a view
LAST_STEP = 11  # of the word view before a signal; an epoch has 8


def train(folder, name, ranks, *layers, on_step=None):
    config = make_config(SETTINGS, {"encoders": (folder / "encoders").read_text()}, *layers)
    split = make_split(read_corpus(str(folder / "rows.csv")), 0.1, 0)
    model = fit(config, split, ranks, folder / name, resume=True, on_step=on_step).model
    if ranks.rank == 0:
        save_model(model, folder / name)


def assert_same_model(folder, expected):
    """The views that take steps have the same bits. The ranks solve the encoder view together, and round otherwise."""
    for view in ("corpus", "word", "sentence"):
        found, wanted = (load_file(each / f"model-1/{view}.safetensors") for each in (folder, expected))
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    found, wanted = (json.loads((each / "gfnet.json").read_text()) for each in (folder, expected))
    assert found["curves"] == wanted["curves"]
    assert found["config"] == wanted["config"]


def signal_within_the_word_view(report):
    if (report.job, report.step) == ("fold-1-word", LAST_STEP):
        os.kill(os.getpid(), signal.SIGTERM)


def prepare(folder):
    """The runs of one process: a whole one, and one that stops."""
    train(folder, "one", ALONE)
    with pytest.raises(Stopped):
        train(folder, "from-one", ALONE, on_step=signal_within_the_word_view)


def message_of(*arguments, **options):
    with pytest.raises(GfnetError) as raised:
        train(*arguments, **options)
    return str(raised.value)


def signal_once_there_is(file):
    while not file.exists():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGTERM)


def run_rank(folder):
    """Gives what this rank saw."""
    with join_ranks(make_config()) as ranks:
        steps = []
        with watching_deletions() as in_use:
            train(folder, "unbroken", ranks, on_step=steps.append)
        found = {"jobs": sorted({report.job for report in steps}), "in use": in_use}
        train(folder, "from-one", ranks)

        found["signal"] = message_of(folder, "stopped", ranks, on_step=signal_within_the_word_view)
        ranks.on_main_rank(lambda: shutil.copytree(folder / "stopped", folder / "to-one"))
        train(folder, "stopped", ranks)

        if ranks.rank == 1:
            first_epoch = folder / "idle/checkpoints/fold-1-corpus/latest"
            threading.Thread(target=signal_once_there_is, args=[first_epoch], daemon=True).start()
        found["signal while idle"] = message_of(folder, "idle", ranks, ENDLESS, {"views": "corpus"})
        found["fault"] = message_of(folder, "fault", ranks, ENDLESS, {"word": {"learning_rate": 1e38}})
    return found

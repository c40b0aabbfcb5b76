"""Two CPU ranks under the real launcher, on loopback, against one process."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from gfnet.config import make_config
from gfnet.corpus.read import read_corpus
from gfnet.corpus.split import make_split
from gfnet.model.folder import load_model, save_model
from gfnet.training.engine import join_ranks
from gfnet.training.ranks import Ranks
from gfnet.training.stages import fit

LAUNCHER = Path(sys.executable).with_name("deepspeed")
pytestmark = pytest.mark.skipif(not LAUNCHER.exists(), reason="needs DeepSpeed")

# At Adam's usual epsilon, rounding alone moves the weights whose true gradient is zero.
SCHEDULE = {"epochs": 1, "epsilon": 1e-4, "learning_rate": 1e-3}
NO_CHANCE = {
    "precision": "fp32",
    "corpus": {"fanout": None, "dropout": 0, "attention_dropout": 0, "link_dropout": 0},
    "word": {"dropout": 0, "learning_rate": 1e-3},
    "sentence": {"dropout": 0, "learning_rate": 1e-3},
    "folds": 1,
    "training": SCHEDULE,
    "tuning": {**SCHEDULE, "encoder_learning_rate": 1e-3},
}
# Steps of five or six documents in micro-batches of one or two: ranks get uneven and empty ones.
UNEVEN = {"preset": "full", "tuning": {"batch_tokens": 16}}
CASES = {
    "zero-1": {**UNEVEN, "zero": 1},
    "zero-2": {**UNEVEN, "zero": 2},
    "zero-3": {**UNEVEN, "zero": 3},
    "fast": {"preset": "fast"},
    "fusion": {"preset": "fast", "zero": 3, "refit": False, "fusion": {**SCHEDULE, "train": "word,encoder"}},
}


def launch(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [LAUNCHER, "--num_accelerators", 2, "--master_addr", "127.0.0.1", "--master_port", port, *arguments]
    environment = os.environ | {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.PIPE, text=True) as launcher:
        try:
            output, _ = launcher.communicate(timeout=400)
        finally:
            launcher.terminate()  # it passes the signal on to its ranks
    assert launcher.returncode == 0
    return output


def train(data, encoders, settings, ranks):
    config = make_config(NO_CHANCE, {"encoders": encoders}, settings)
    return fit(config, make_split(read_corpus(str(data)), 0.1, 0), ranks).model


@pytest.fixture(scope="module")
def corpus_file(write_csv, make_rows):
    return write_csv([*make_rows(45), ("goal match " * 60, "sport"), ("", "food"), ("soup comet", "")])


@pytest.fixture(scope="module")
def sharded(corpus_file, encoders, tmp_path_factory):
    """One launch trains every case, by running this file."""
    out = tmp_path_factory.mktemp("sharded")
    launch("--no_local_rank", __file__, corpus_file, encoders, out)
    return out


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_match_one_process(case, sharded, corpus_file, encoders, tmp_path):
    settings = {key: value for key, value in CASES[case].items() if key != "tuning"}
    save_model(train(corpus_file, encoders, settings, Ranks(torch.device("cpu"))), tmp_path)
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.safetensors")]
    assert len(files) == 7
    for file in files:
        torch.testing.assert_close(load_file(sharded / case / file), load_file(tmp_path / file), atol=1e-5, rtol=1e-4)


def test_the_documented_command(train_file, encoders, tmp_path, gfnet):
    flags = ["--preset", "full", "--zero", 2, "--encoders", encoders, "--set", "precision=bf16"]
    output = launch("--module", "gfnet", "train", train_file, "--out", tmp_path, *flags)
    assert output.count("fusion  ") == 1
    assert load_model(tmp_path).config.zero == 2
    assert json.loads(gfnet("evaluate", tmp_path, train_file, "--json"))["accuracy"] > 0.9


if __name__ == "__main__":
    with join_ranks() as ranks:
        for case, settings in CASES.items():
            model = train(sys.argv[1], sys.argv[2], settings, ranks)
            if ranks.rank == 0:
                save_model(model, Path(sys.argv[3], case))

"""Tests on the simulated GPU. Passing them is not running on a GPU: `make gpu-check` does that."""

import random

import pytest
import torch

from gfnet_kernels.dispatch import HAS_TRITON
from tests.conftest import COMMON, TOPICS

SHORT = ["folds=1", "training.epochs=1", "tuning.epochs=2", "fusion.epochs=1"]

if torch.cuda.is_available() or not HAS_TRITON:
    collect_ignore_glob = ["test_*.py"]  # the simulation needs Triton's interpreter, and would hide a real device


@pytest.fixture(scope="session")
def encoders(tiny_encoder):
    """Their heads are as wide as flash attention needs, and the second has dropout."""
    return f"{tiny_encoder('bert')},{tiny_encoder('noisy-roberta')}"


@pytest.fixture(scope="session")
def corpora(write_csv):
    """Files of texts with several sentences. The first also has an empty text and an unlabelled one."""
    rng = random.Random(0)

    def text(*labels):
        sentences = [rng.choices(TOPICS[x], k=4) + rng.choices(COMMON, k=2) for x in labels * rng.randint(1, 3)]
        return " ".join(" ".join(words).capitalize() + "." for words in sentences)

    label_sets = [rng.sample([*TOPICS], 1 + row % 2) for row in range(60)]
    return {
        "one label": write_csv([*((text(x), x) for x in [*TOPICS] * 20), ("", "food"), (text("food"), "")]),
        "large": write_csv([(text(x), x) for x in [*TOPICS] * 110]),
        "many labels": write_csv([(text(*labels), "|".join(labels)) for labels in label_sets]),
    }


@pytest.fixture
def train_command(corpora, encoders, tmp_path):
    """Gives the arguments of a short run that writes `tmp_path / out`."""

    def arguments(*options, out="model", data="one label", encoders=encoders, settings=()):
        words = ["train", corpora[data], "--out", tmp_path / out, "--encoders", encoders, *options]
        return [*map(str, words), "--set", *SHORT, *settings]

    return arguments

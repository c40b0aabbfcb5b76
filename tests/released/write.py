"""Writes tiny random models and a checkpoint in the formats of the gfnet that is imported, with their answers.

Run it once for each released format, in a checkout of that release, and never again for the same folder:

    PYTHONPATH=.:kernels python PATH/TO/write.py FOLDER
"""

import csv
import json
import os
import random
import shutil
import signal
import sys
from itertools import count
from pathlib import Path
from unittest import mock

import torch
from transformers import AutoConfig, AutoModel

from gfnet import TextClassifier
from gfnet.cli.main import main
from gfnet.training.engine import Engine
from tests.conftest import ARCHITECTURES, COMMON, TOPICS, make_tokenizer

ENCODERS = {
    "bert": ARCHITECTURES["bert"],
    "roberta": ARCHITECTURES["roberta"],
    "wide-bert": ARCHITECTURES["wide-bert"] | {"num_hidden_layers": 1, "intermediate_size": 128},
}
SMALL = ["corpus.heads=2", "corpus.hidden_width=8", "corpus.output_width=8", "word.width=16", "sentence.width=16"]
SHORT = ["folds=1", "training.epochs=3", "tuning.epochs=2", "cache=false"]
# The rest of this run draws nothing at random, so any later release must reach the same model.
NO_CHANCE = ["views=encoder,corpus,lexical", "corpus.fanout=null", "tuning.epsilon=1e-4"]
NO_CHANCE += ["corpus.dropout=0", "corpus.attention_dropout=0", "corpus.link_dropout=0"]
TUNED = ["--preset", "full", "--encoders", "bert,roberta"]
RUNS = {
    "all-views": ["one-label.csv", "--encoders", "wide-bert", "--set", *SMALL, *SHORT],
    "multi-label": ["many-labels.csv", "--label-separator", "|", "--encoders", "bert", "--set", *SMALL, *SHORT],
    "tuned": ["one-label.csv", *TUNED, "--set", *SMALL, *SHORT],
    "checkpoint": ["one-label.csv", *TUNED, "--set", *SMALL, *SHORT, *NO_CHANCE],
}
STOP_AFTER = 10  # steps, which is within the second epoch
TEXTS = ["", "goal", "Garlic soup in orbit. Not good today.", "The coach of the comet. " * 12, "unseen words only"]


def write_encoders():
    for name, sizes in ENCODERS.items():
        tokenizer = make_tokenizer(name)
        ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
        config = AutoConfig.for_model(name.removeprefix("wide-"), **{"initializer_range": 0.2} | sizes, **ids)
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(name)
        tokenizer.save_pretrained(name)


def write_corpora():
    """Sentences stray from their topic, so that the answers are unsure and show a change in any view."""
    rng = random.Random(0)

    def sentence(topic):
        words = rng.choices(TOPICS[topic], k=2) + rng.choices(TOPICS[rng.choice([*TOPICS])] + COMMON, k=5)
        return " ".join(rng.sample(words, len(words))).capitalize() + "."

    label_sets = {
        "one-label.csv": [[topic] for topic in [*TOPICS] * 25],
        "many-labels.csv": [rng.sample([*TOPICS], 1 + row % 2) for row in range(75)],
    }
    for name, rows in label_sets.items():
        with Path(name).open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(["text", "label"])
            for labels in rows:
                writer.writerow([" ".join(map(sentence, labels * rng.randint(1, 2))), "|".join(labels)])
    return [sentence(topic) for topic in [*TOPICS] * 3]


def write_checkpoint():
    steps, step = count(1), Engine.step

    def step_and_signal(engine, rate):
        step(engine, rate)
        if next(steps) == STOP_AFTER:
            os.kill(os.getpid(), signal.SIGTERM)

    with mock.patch.object(Engine, "step", step_and_signal):
        assert main(["train", *RUNS["checkpoint"], "--out", "checkpoint"]) == 143


def write_all():
    write_encoders()
    texts = TEXTS + write_corpora()
    expected = {"texts": texts}
    for name, arguments in RUNS.items():
        assert main(["train", *arguments, "--out", name]) == 0
        model = TextClassifier.load(name)
        expected[name] = {
            "arguments": arguments,
            "classes": model.classes_.tolist(),
            "labels": model.predict(texts).tolist(),
            "probabilities": model.predict_proba(texts).round(7).tolist(),
            "vector": model.transform(texts[2:3])[0].astype(float).round(7).tolist(),
        }
        shutil.rmtree(Path(name, "logs"))
    shutil.rmtree("checkpoint")
    shutil.rmtree("wide-bert")
    write_checkpoint()
    for events in Path("checkpoint/logs").glob("events.*"):  # their names hold the machine's
        events.unlink()
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_all()

"""`gfnet train` on ohsumed with an empty cache, beside three epochs of tuning MiniLM on batches grouped by length.

The peer is scaled up from a few steps, and uses bf16 where the hardware has it.
"""

import tempfile
from argparse import Namespace
from functools import partial

import torch

from benchmarks.end_to_end.commands import time_process
from benchmarks.end_to_end.tuning import BATCH, DEVICE, batches
from benchmarks.peers import Padded, best_precision
from benchmarks.timing import load_corpus, peak_memory, print_row, print_table, seconds_of
from gfnet.config import Config

EPOCHS = 3


def run(arguments: Namespace) -> None:
    with tempfile.TemporaryDirectory() as out:
        seconds, peak = time_process(
            "-m", "gfnet", "train", arguments.data / "ohsumed/train.jsonl.gz", "--out", out, "-q"
        )
    print_table("contender", "seconds", "over gfnet", "peak MB")
    print_row("gfnet", seconds, 1.0, peak)

    corpus = load_corpus(arguments.data, "ohsumed", "train")
    model = Padded(Config().encoders[:1], 23).to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(texts: list[str], labels: torch.Tensor) -> None:
        with best_precision(DEVICE):
            model(model.tokenize(texts), labels)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()

    some = [batch[1:] for batch in batches(corpus, 2 + arguments.rounds, True)]
    step(some[0][0][:2], some[0][1][:2])
    with peak_memory() as memory:
        tuning = sum(seconds_of(partial(step, *batch)) for batch in some) / len(some) * EPOCHS * len(corpus) / BATCH
    print_row("tuning MiniLM", tuning, tuning / seconds, memory["resident"])

"""An epoch of `full` on ohsumed with its validation, beside BertGCN's loop with both encoders. Both are scaled up.

The peer pads a batch of 16 to its longest text, runs the whole graph at each step, and encodes every document again.
To fit in memory it reads that batch a quarter at a time. gfnet's graph steps are timed on the whole corpus.
"""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.peers import Padded, WholeGraph, best_precision
from benchmarks.steps import time_steps
from benchmarks.synthetic import random_encoder
from benchmarks.timing import load_corpus, print_row, print_table, seconds_of
from gfnet.config import make_config
from gfnet.data.split import Split, make_split
from gfnet.distributed import Ranks
from gfnet.encoders.stack import EncoderStack
from gfnet.hardware import default_device

PEER_BATCH, CLASSES = 16, 23
DEVICE = default_device()


def gfnet_epoch(split: Split) -> tuple[float, float, float]:
    """Seconds in the encoders' steps, in the graph's, and in validation."""
    config = make_config({"preset": "full", "views": "encoder,corpus", "cache": False})
    encoders = EncoderStack.load(config.encoders, config).to(DEVICE)
    trained, held = (sum(w.sizes.sum() for w in encoders.tokenize(own.texts)) for own in (split.train, split.held))
    some = split.held.texts[:PEER_BATCH]
    encoders.encode(some[:1])
    encoding = seconds_of(partial(encoders.encode, some)) / sum(w.sizes.sum() for w in encoders.tokenize(some))
    del encoders
    few = Split(split.train.take(range(4 * PEER_BATCH)), split.held.take([0]), split.classes)
    with mock.patch("gfnet.training.batches.MIN_STEPS", 1):
        quick = config.model_copy(update={"views": ("encoder",)})
        rate = time_steps(quick, few, Ranks(DEVICE), 1).rate
    with tempfile.TemporaryDirectory() as folder:  # no layers, but vectors as wide as the real ones
        hollow = config.model_copy(
            update={"encoders": (random_encoder("hollow", Path(folder)),), "encoders_by_language": None}
        )
        graph = time_steps(hollow, split, Ranks(DEVICE), 5)
    return trained / rate, graph.seconds * graph.per_epoch, held * encoding


def peer_epoch(split: Split) -> tuple[float, float, float]:
    model = Padded(make_config({"preset": "full"}).encoders, CLASSES).to(DEVICE).train()
    texts, optimizer = split.rows.texts, torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    batches = [model.tokenize(texts[first : first + PEER_BATCH]) for first in range(0, len(texts), PEER_BATCH)]
    padded = [sum(own["input_ids"].numel() for own in batch) for batch in batches]
    typical = int(np.argsort(padded)[len(padded) // 2])
    quarters = [[{key: x[first : first + 4] for key, x in own.items()} for own in batches[typical]] for first in (0, 4)]

    def step() -> None:
        with best_precision(DEVICE):
            model.vectors(quarters[0]).square().mean().backward()

    def encode() -> None:
        with torch.no_grad(), best_precision(DEVICE):
            model.eval().vectors(quarters[1])

    quarters_in_all, steps = 4 * sum(padded) / padded[typical], len(split.train) / PEER_BATCH
    training = seconds_of(step) * quarters_in_all * len(split.train) / len(texts)
    training += min(seconds_of(optimizer.step) for _ in range(2)) * steps
    encoding = seconds_of(encode) * quarters_in_all * (1 + len(split.held) / len(texts))
    graph, rows = WholeGraph(texts, model.head.in_features, CLASSES, "gat", DEVICE), np.arange(PEER_BATCH)
    vectors = torch.randn(PEER_BATCH, model.head.in_features, device=DEVICE, requires_grad=True)
    return training, min(seconds_of(lambda: graph(rows, vectors).sum().backward()) for _ in range(2)) * steps, encoding


def run(arguments: Namespace) -> None:
    split = make_split(load_corpus(arguments.data, "ohsumed", "train"), 0.1, 0)
    print_table("contender", "encoders' steps, s", "graph steps, s", "encoding, s", "in all, s", "over gfnet")
    ours = gfnet_epoch(split)
    for name, parts in (("gfnet", ours), ("BertGCN's loop", peer_epoch(split))):
        print_row(name, *parts, sum(parts), sum(parts) / sum(ours))

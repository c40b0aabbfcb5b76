"""An epoch on 20,000 tweets with a tiny encoder, beside BertGCN's loop on PyG, which runs the whole graph at each step.

A step has 64 documents. gfnet runs a whole epoch with its validation; the peer is scaled up from a few steps.
"""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers import Padded, WholeGraph
from benchmarks.synthetic import random_encoder
from benchmarks.timing import load_corpus, peak_memory, print_row, print_table, seconds_of
from gfnet.config import make_config
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.hardware import default_device
from gfnet.training import loop
from gfnet.training.fit import fit

DOCUMENTS, BATCH, CLASSES = 20_000, 64, 20


def peer_step(
    model: Padded, graph: WholeGraph, optimizer: torch.optim.Optimizer, texts: list[str], rows: np.ndarray
) -> None:
    logits = graph(rows, model.vectors(model.tokenize([texts[row] for row in rows])))
    functional.cross_entropy(logits, torch.zeros(len(rows), dtype=torch.int64, device=logits.device)).backward()
    optimizer.step()
    optimizer.zero_grad()


def run(arguments: Namespace) -> None:
    corpus, device = load_corpus(arguments.data, "tweet_emoji", "train").take(range(DOCUMENTS)), default_device()
    print_table("contender", "seconds an epoch", "over gfnet", "peak MB")
    with tempfile.TemporaryDirectory() as folder:
        encoder, epochs, train = random_encoder("tiny", Path(folder)), [], loop.train
        settings = {"preset": "full", "encoders": [encoder], "views": "corpus", "cache": False}
        config = make_config(settings, {"tuning": {"epochs": 1, "batch_size": BATCH}})
        with (
            peak_memory() as memory,
            mock.patch.object(loop, "train", lambda *a, **k: epochs.append(seconds_of(partial(train, *a, **k)))),
        ):
            fit(config, make_split(corpus, 0.01, 0), Ranks(device))
        print_row("gfnet", epochs[0], 1.0, memory["resident"])
        for layer in ("gat", "gcn"):
            model = Padded([encoder], CLASSES).to(device).train()
            graph = WholeGraph(corpus.texts, model.head.in_features, CLASSES, layer, device)
            optimizer = torch.optim.AdamW([*model.parameters(), *graph.parameters()], fused=True)
            some = np.arange((1 + arguments.rounds) * BATCH).reshape(-1, BATCH)
            with peak_memory() as memory:
                steps = [seconds_of(partial(peer_step, model, graph, optimizer, corpus.texts, rows)) for rows in some]
            seconds = np.median(steps[1:]) * DOCUMENTS / BATCH
            print_row(f"BertGCN's loop, {layer.upper()}", seconds, seconds / epochs[0], memory["resident"])

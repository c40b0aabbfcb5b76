"""Training steps of `full`: both base-size encoders, 32 documents a step, in real tokens a second.

With `--data` the texts are mr's and the weights real. Without it they are generated and random, at ohsumed's lengths.
"""

import gc
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers import Padded, WholeGraph, best_precision, has_bf16, real_tokens
from benchmarks.steps import time_steps
from benchmarks.synthetic import abstract_lengths, random_encoder, zipf_corpus
from benchmarks.timing import load_corpus, peak_memory, print_row, print_table
from gfnet.config import make_config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes, to_targets
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.hardware import default_device

BATCH = 32
BF16_PEAKS = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}  # dense
DEVICE = default_device()


def batches(corpus: Corpus, count: int, grouped: bool) -> Iterator[tuple[np.ndarray, list[str], torch.Tensor]]:
    labels = torch.from_numpy(to_targets(corpus.labels, sorted(count_classes(corpus.labels)))).to(DEVICE)
    order = np.random.default_rng(0).permutation(len(corpus))
    order = np.array(sorted(order, key=lambda row: len(corpus.texts[row]))) if grouped else order
    starts = (2 * np.arange(count) + 1) * (len(order) // BATCH) // (2 * count) * BATCH  # spread over the lengths
    for start in np.random.default_rng(0).permutation(starts):
        yield (rows := order[start : start + BATCH]), [corpus.texts[row] for row in rows], labels[rows]


def with_pyg(encoders: list[str], corpus: Corpus, steps: int, warm_up: int, best: bool = False) -> float:
    """At its `best`, batches are grouped by length, and on a GPU each layer is compiled."""
    classes, on_gpu = len(count_classes(corpus.labels)), DEVICE.type == "cuda"
    model = Padded(encoders, classes).to(DEVICE).train()
    graph = WholeGraph(corpus.texts, model.head.in_features, classes, "gat", DEVICE)
    for layer in (layer for encoder in model.encoders for layer in encoder.encoder.layer if best and on_gpu):
        layer.compile(dynamic=True)
    parameters = [*model.parameters(), *graph.parameters()]
    optimizer, ends, tokens = torch.optim.AdamW(parameters, 1e-5, fused=True), [], []
    for rows, texts, labels in (*batches(corpus, warm_up, best), *batches(corpus, steps, best)):
        inputs = model.tokenize(texts, 8 if on_gpu else None)
        with best_precision(DEVICE):
            vectors = model.vectors(inputs)
        loss = sum(
            functional.cross_entropy(logits, labels) for logits in (model.head(vectors), graph.sampled(rows, vectors))
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tokens.append(real_tokens(inputs))  # waits for the device
        ends.append(time.perf_counter())
    return sum(tokens[warm_up:]) / (ends[-1] - ends[warm_up - 1])


def with_trainer(encoders: list[str], corpus: Corpus, steps: int, warm_up: int, bf16: bool = False) -> float:
    """The encoders alone, with no graph."""
    from transformers import Trainer, TrainerCallback, TrainingArguments

    model, ends, tokens = Padded(encoders, len(count_classes(corpus.labels))), [], []
    planned = [*batches(corpus, warm_up, False), *batches(corpus, steps, False)]

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    def collate(numbers: list[int]) -> dict:
        _, texts, labels = planned[len(tokens)]
        tokens.append(real_tokens(inputs := model.tokenize(texts)))
        return {"batches": inputs, "labels": labels}

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "remove_unused_columns": False}
        settings = TrainingArguments(
            folder, per_device_train_batch_size=1, num_train_epochs=1, use_cpu=True, bf16=bf16, **quiet
        )
        trainer = Trainer(model, settings, collate, list(range(len(planned))), callbacks=[Clock()])
        trainer.log = lambda *_: None
        trainer.train()
    return sum(tokens[warm_up:]) / (ends[-1] - ends[warm_up - 1])


def _share_of_peak(rate: float, corpus: Corpus, frozen: float) -> str:
    """Forward, a layer takes 24·768² operations a token, and 4·768 for each that it attends to. Back is twice that."""
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else ""
    peak = next((peak for card, peak in BF16_PEAKS.items() if card in name), None)
    lengths = np.array([len(text.split()) + 2 for text in corpus.texts])
    forward = 12 * (24 * 768**2 + 4 * 768 * (lengths @ lengths) / lengths.sum())
    return f"{rate * forward * (3 - 2 * frozen) / peak:.0%}" if peak else ""


def compare(encoders: list[str], corpus: Corpus, steps: int, warm_up: int, rounds: int) -> None:
    def gfnet(**tuning: object) -> float:
        own = {"preset": "full", "encoders": encoders, "views": "encoder,corpus", "cache": False, "tuning": tuning}
        return time_steps(make_config(own), make_split(corpus, 0.01, 0), Ranks(DEVICE), steps, warm_up).rate

    work = encoders, corpus, steps, warm_up
    contenders: dict[str, Callable[[], float]] = {
        "gfnet": gfnet,
        "gfnet, every layer tuned": lambda: gfnet(frozen=None),
    }
    if DEVICE.type == "cuda":
        contenders["transformers + PyG, bf16"] = lambda: with_pyg(*work)
    else:
        contenders["Trainer"] = lambda: with_trainer(*work)
        if has_bf16(DEVICE):
            contenders["Trainer, bf16"] = lambda: with_trainer(*work, bf16=True)
    contenders["transformers + PyG, grouped by length"] = lambda: with_pyg(*work, best=True)
    print(f"transformers + PyG runs in {'bf16' if has_bf16(DEVICE) else 'fp32'}.")
    print_table("round", "contender", "real tokens a second", "gfnet over it", "of the bf16 peak", "peak MB")
    rates: dict[str, float] = {}
    for number, (name, contender) in product(range(1, rounds + 1), contenders.items()):
        gc.collect()
        if DEVICE.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        with peak_memory() as memory:
            rates[name] = rate = contender()
        peak = torch.cuda.max_memory_allocated() / 2**20 if DEVICE.type == "cuda" else memory["resident"]
        share = _share_of_peak(rate, corpus, 0.25 * (name == "gfnet"))
        print_row(str(number), name, rate, rates["gfnet"] / rate, share, peak)


def run(arguments: Namespace) -> None:
    documents, steps, warm_up, rounds = (3400, 30, 5, 1) if DEVICE.type == "cuda" else (320, 5, 3, arguments.rounds)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.data:
            corpus = load_corpus(arguments.data, "mr", "train")
            corpus = corpus.take(np.random.default_rng(0).permutation(len(corpus))[:documents].tolist())
            compare(list(make_config({"preset": "full"}).encoders), corpus, steps, warm_up, rounds)
        else:
            shapes = ("tiny",) if arguments.rehearse else ("bert-base", "roberta-base")
            encoders = [random_encoder(shape, Path(folder)) for shape in shapes]
            compare(encoders, zipf_corpus(abstract_lengths(documents)), steps, warm_up, rounds)

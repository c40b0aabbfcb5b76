"""Training steps of `full`, with both base-size encoders, in real tokens a second.

Every contender has the same layers frozen. The peers' batches are tokenised, sampled and on the device beforehand, and
they have met every shape before the clock starts. gfnet's steps are those of a real run.
With `--data` the texts are mr's and ohsumed's. Without it they are generated at those lengths, and the weights random.
"""

import gc
import json
import multiprocessing
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers import Neighbourhood, Padded, WholeGraph, best_precision, has_bf16, real_tokens
from benchmarks.steps import time_steps
from benchmarks.synthetic import abstract_lengths, random_encoder, review_lengths, zipf_corpus
from benchmarks.timing import load_corpus, peak_memory, print_row, print_table, seconds_of
from gfnet.config import make_config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes, to_targets
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.hardware import default_device

BATCH = 32
BF16_PEAKS = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H100": 989e12, "H200": 989e12, "A100": 312e12}  # dense
DEVICE = default_device()
ON_GPU = DEVICE.type == "cuda"
FULL = make_config({"preset": "full"})
PEER_MICRO_BATCH = 64  # texts; 256 of ohsumed's longest would not fit in 80 GB
LENGTHS = {"mr": review_lengths, "ohsumed": abstract_lengths}


class Case(NamedTuple):
    corpus: str
    documents: int  # enough for gfnet's steps to lie within one epoch
    batch: int
    warm_up: int  # gfnet's steps before the clock starts
    steps: int
    peer_steps: int
    is_short: bool = False  # whether launching takes longer than running, so that CUDA graphs would pay


GPU_CASES = (
    Case("ohsumed", documents=3300, batch=256, warm_up=4, steps=7, peer_steps=4),
    Case("ohsumed", documents=3300, batch=32, warm_up=40, steps=55, peer_steps=12),
    Case("mr", documents=7000, batch=32, warm_up=50, steps=150, peer_steps=20, is_short=True),
)
CPU_CASES = (Case("mr", documents=320, batch=32, warm_up=3, steps=5, peer_steps=5),)


def batches(
    corpus: Corpus, count: int, grouped: bool, size: int = BATCH
) -> Iterator[tuple[np.ndarray, list[str], Tensor]]:
    """The rows, texts and labels of `count` batches. If `grouped` by length, they are spread over the lengths."""
    labels = torch.from_numpy(to_targets(corpus.labels, sorted(count_classes(corpus.labels)))).to(DEVICE)
    order = np.random.default_rng(0).permutation(len(corpus))
    if grouped:
        order = np.array(sorted(order, key=lambda row: len(corpus.texts[row])))
    starts = (2 * np.arange(count) + 1) * (len(order) // size) // (2 * count) * size
    for start in np.random.default_rng(0).permutation(starts):
        rows = order[start : start + size]
        yield rows, [corpus.texts[row] for row in rows], labels[rows]


def with_gfnet(encoders: list[str], corpus: Corpus, case: Case) -> float:
    settings = {"preset": "full", "encoders": encoders, "views": "encoder,corpus", "cache": False}
    config = make_config(settings | {"tuning": {"batch_size": case.batch}})
    return time_steps(config, make_split(corpus, 0.01, 0), Ranks(DEVICE), case.steps, case.warm_up).rate


def peer_encoders(encoders: list[str], classes: int) -> Padded:
    model = Padded(encoders, classes).to(DEVICE).train()
    model.freeze_lower_layers(FULL.tuning.frozen)
    return model


class MicroBatch(NamedTuple):
    inputs: list[dict[str, Tensor]]
    neighbourhood: Neighbourhood
    labels: Tensor


class PygPeer:
    """transformers' encoders under a linear head and PyG's GAT, on batches that are grouped by length."""

    def __init__(self, encoders: list[str], corpus: Corpus) -> None:
        classes = len(count_classes(corpus.labels))
        self.corpus = corpus
        self.model = peer_encoders(encoders, classes)
        self.graph = WholeGraph(corpus.texts, self.model.head.in_features, classes, "sampled gat", DEVICE)
        self.parameters = [each for each in (*self.model.parameters(), *self.graph.parameters()) if each.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, 1e-5, fused=True)
        if ON_GPU:
            self.model.compile_layers()

    def rate(self, case: Case, *, compiled: bool, captured: bool = False) -> float:
        steps = [self._prepare(*batch) for batch in batches(self.corpus, case.peer_steps, True, case.batch)]
        tokens = sum(real_tokens(part.inputs) for step in steps for part in step)
        with torch.compiler.set_stance("default" if compiled else "force_eager"):
            for step in steps if captured else ():
                for part in step:
                    self.model.capture(part.inputs)
            seconds_of(partial(self._train, steps if ON_GPU else steps[: case.warm_up]))
            return tokens / seconds_of(partial(self._train, steps))

    def _prepare(self, rows: np.ndarray, texts: list[str], labels: Tensor) -> list[MicroBatch]:
        parts = [slice(first, first + PEER_MICRO_BATCH) for first in range(0, len(rows), PEER_MICRO_BATCH)]
        tokenize = partial(self.model.tokenize, multiple=8 if ON_GPU else None)
        return [MicroBatch(tokenize(texts[part]), self.graph.sample(rows[part]), labels[part]) for part in parts]

    def _train(self, steps: list[list[MicroBatch]]) -> None:
        for step in steps:
            for inputs, neighbourhood, labels in step:
                with best_precision(DEVICE):
                    vectors = self.model.vectors(inputs)
                head_loss = functional.cross_entropy(self.model.head(vectors), labels)
                graph_loss = functional.cross_entropy(self.graph.sampled(neighbourhood, vectors), labels)
                ((head_loss + graph_loss) / len(step)).backward()
            torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()


def _fill_the_compilers_cache(encoder: str) -> None:
    model = peer_encoders([encoder], 2)
    model.compile_layers()
    with best_precision(DEVICE):
        vectors = model.vectors(model.tokenize(["a " * 20] * BATCH, 8))
    vectors.sum().backward()


@contextmanager
def _compiling_meanwhile(encoders: list[str]) -> Iterator[None]:
    """Compiles each of the peer's encoders in a process of its own, and waits for them at the end."""
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=_fill_the_compilers_cache, args=[name]) for name in encoders if ON_GPU]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.join()


def with_trainer(encoders: list[str], corpus: Corpus, case: Case) -> float:
    """transformers' `Trainer` on the encoders alone, with no graph, on batches that are grouped by length."""
    from transformers import Trainer, TrainerCallback, TrainingArguments

    model = peer_encoders(encoders, len(count_classes(corpus.labels)))
    planned = [*batches(corpus, case.warm_up, True, case.batch), *batches(corpus, case.peer_steps, True, case.batch)]
    steps = [{"batches": model.tokenize(texts), "labels": labels} for _, texts, labels in planned]
    remaining = iter(steps)
    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "remove_unused_columns": False}
        settings = TrainingArguments(
            folder, per_device_train_batch_size=1, num_train_epochs=1, use_cpu=True, bf16=has_bf16(DEVICE), **quiet
        )
        trainer = Trainer(model, settings, lambda _: next(remaining), list(range(len(steps))), callbacks=[Clock()])
        trainer.log = lambda *_: None
        trainer.train()
    tokens = sum(real_tokens(step["batches"]) for step in steps[case.warm_up :])
    return tokens / (ends[-1] - ends[case.warm_up - 1])


def operations_per_token(model: Padded, corpus: Corpus) -> float:
    """The floating-point operations of the encoders' products in a step. A tuned layer takes three times a frozen's."""
    operations = 0
    tokens = 0
    for encoder, tokenizer in zip(model.encoders, model.tokenizers, strict=True):
        config = encoder.config
        lengths = np.array([len(ids) for ids in tokenizer(corpus.texts, truncation=True).input_ids])
        weights = 4 * config.hidden_size**2 + 2 * config.hidden_size * config.intermediate_size
        forward = 2 * weights * lengths.sum() + 4 * config.hidden_size * (lengths @ lengths)
        frozen = int(FULL.tuning.frozen * config.num_hidden_layers)
        operations += forward * (frozen + 3 * (config.num_hidden_layers - frozen))
        tokens += lengths.sum()
    return float(operations / tokens)


def _measure(contender: Callable[[], float], operations: float) -> dict[str, Any]:
    """On a GPU, the memory is what the contender adds to that in use, which holds the peer's weights."""
    gc.collect()
    if not ON_GPU:
        with peak_memory() as memory:
            rate = contender()
        return {"tokens_per_second": rate, "share_of_bf16_peak": None, "peak_mb": memory["resident"]}

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    rate = contender()
    peak = next((peak for card, peak in BF16_PEAKS.items() if card in torch.cuda.get_device_name()), None)
    return {
        "tokens_per_second": rate,
        "share_of_bf16_peak": rate * operations / peak if peak else None,
        "peak_mb": (torch.cuda.max_memory_reserved() - before) / 2**20,
    }


def compare(encoders: list[str], peer: PygPeer, case: Case, operations: float) -> Iterator[dict[str, Any]]:
    """A record for each contender, gfnet's first."""
    contenders = {
        "gfnet": partial(with_gfnet, encoders, peer.corpus, case),
        "transformers + PyG": partial(peer.rate, case, compiled=False),
    }
    if ON_GPU:
        contenders["transformers + PyG, compiled"] = partial(peer.rate, case, compiled=True)
        if case.is_short:
            contenders["the same in CUDA graphs"] = partial(peer.rate, case, compiled=True, captured=True)
    elif find_spec("accelerate"):
        contenders["Trainer"] = partial(with_trainer, encoders, peer.corpus, case)

    records = {}
    for name, contender in contenders.items():
        records[name] = {"corpus": case.corpus, "batch": case.batch, "contender": name}
        records[name] |= _measure(contender, operations)
        ratio = records["gfnet"]["tokens_per_second"] / records[name]["tokens_per_second"]
        yield records[name] | {"gfnet_over_it": ratio}


def _corpus_of(case: Case, data: Path | None) -> Corpus:
    if data is None:
        return zipf_corpus(LENGTHS[case.corpus](case.documents))
    corpus = load_corpus(data, case.corpus, "train")
    return corpus.take(np.random.default_rng(0).permutation(len(corpus))[: case.documents].tolist())


def _encoders_of(arguments: Namespace, folder: Path) -> list[str]:
    if arguments.encoders:
        return arguments.encoders.split(",")
    if arguments.rehearse:
        return [random_encoder("tiny", folder)]
    if arguments.data:
        return list(FULL.encoders)
    return [random_encoder(shape, folder) for shape in ("bert-base", "roberta-base")]


def _report(records: list[dict[str, Any]], out: Path | None) -> None:
    """Prints the last record, and writes them all, so that an interrupted run keeps what it has."""
    last = records[-1]
    share = "" if last["share_of_bf16_peak"] is None else f"{last['share_of_bf16_peak']:.1%}"
    case = f"{last['corpus']}, batch {last['batch']}"
    print_row(case, last["contender"], last["tokens_per_second"], last["gfnet_over_it"], share, last["peak_mb"])
    if out is not None:
        device = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
        out.mkdir(parents=True, exist_ok=True)
        results = {"device": device, "torch": torch.__version__, "results": records}
        (out / "tuning.json").write_text(json.dumps(results, indent=1) + "\n")


def run(arguments: Namespace) -> None:
    cases = GPU_CASES if ON_GPU else CPU_CASES * arguments.rounds
    with tempfile.TemporaryDirectory() as folder:
        encoders = _encoders_of(arguments, Path(folder))
        with _compiling_meanwhile(encoders):
            corpora = {case.corpus: _corpus_of(case, arguments.data) for case in cases}
            peers = {name: PygPeer(encoders, corpus) for name, corpus in corpora.items()}
            operations = {name: operations_per_token(peer.model, peer.corpus) for name, peer in peers.items()}

        print(f"The peers run in {'bf16' if has_bf16(DEVICE) else 'fp32'}, on batches that are grouped by length.")
        print_table("case", "contender", "real tokens a second", "gfnet over it", "of the bf16 peak", "peak MB")
        records = []
        for case in cases:
            for record in compare(encoders, peers[case.corpus], case, operations[case.corpus]):
                records.append(record)
                _report(records, arguments.out)

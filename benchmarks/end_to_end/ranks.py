"""Tuning steps of `full` on mr on CPU ranks, beside one process and beside transformers' `Trainer` under the same ZeRO.

    OMP_NUM_THREADS=1 torchrun --nproc-per-node 2 --module benchmarks.end_to_end.ranks --data DIR

Both sides have the same layers frozen and the same batch. `Trainer` has no graph to train. Its batches are grouped by
length, so that the ranks also get equal work, and they are tokenised beforehand. gfnet's steps are those of a real run.
"""

import gc
import logging
import os
import tempfile
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.end_to_end.tuning import BATCH, FULL, batches, peer_encoders
from benchmarks.peers import Padded, has_bf16, real_tokens
from benchmarks.steps import Steps, time_steps
from benchmarks.timing import load_corpus, print_machine, print_row, print_table
from gfnet.config import make_config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.training.batches import MIN_STEPS
from gfnet.training.process_group import join_ranks

WARM_UP = 2
HELD_OUT = 10  # documents
# DeepSpeed's quickest settings on Gloo, of those that were tried.
PEER_ZERO = {"reduce_bucket_size": 5_000_000, "reduce_scatter": False}


def with_gfnet(corpus: Corpus, batch: int, ranks: Ranks, arguments: Namespace) -> Steps:
    settings = {"preset": "full", "encoders": arguments.encoders, "views": "encoder,corpus", "zero": arguments.zero}
    config = make_config(settings | {"tuning": {"batch_size": batch}})
    return time_steps(config, make_split(corpus, HELD_OUT / len(corpus), 0), ranks, arguments.steps, WARM_UP)


def _own_batches(model: Padded, corpus: Corpus, count: int, batch: int, ranks: Ranks) -> list[dict[str, Any]]:
    """This rank's share of each of `count` steps."""
    own = slice(ranks.rank, None, ranks.size)
    planned = batches(corpus, count, grouped=True, size=batch)
    return [{"batches": model.tokenize(texts[own]), "labels": labels[own]} for _, texts, labels in planned]


def with_trainer(corpus: Corpus, batch: int, ranks: Ranks, arguments: Namespace) -> Steps:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    model = peer_encoders(arguments.encoders, len(count_classes(corpus.labels)))
    timed = _own_batches(model, corpus, arguments.steps, batch, ranks)
    steps = _own_batches(model, corpus, WARM_UP, batch, ranks) + timed
    remaining = iter(steps)
    ends = []
    sent = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())
            sent.append(psutil.net_io_counters().bytes_sent)

    deepspeed = {
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_clipping": "auto",
        "bf16": {"enabled": "auto"},
        "zero_optimization": {"stage": arguments.zero, **PEER_ZERO},
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            deepspeed=deepspeed,
            bf16=has_bf16(ranks.device),
            optim="adamw_torch_fused",
            per_device_train_batch_size=1,  # one item is a whole batch
            num_train_epochs=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            remove_unused_columns=False,
            dataloader_pin_memory=False,
        )
        items = list(range(len(steps) * ranks.size))
        trainer = Trainer(model, settings, lambda _: next(remaining), items, callbacks=[Clock()])
        trainer.log = lambda *_: None
        trainer.train()
    engine = trainer.model_wrapped
    assert (engine.zero_optimization_stage(), engine.world_size, len(ends)) == (arguments.zero, ranks.size, len(steps))
    engine.destroy()

    tokens = sum(ranks.all_gather(sum(real_tokens(step["batches"]) for step in timed)))
    return Steps(
        seconds=(ends[-1] - ends[WARM_UP - 1]) / len(timed),
        tokens=tokens / len(timed),
        traffic=(sent[-1] - sent[WARM_UP - 1]) / len(timed),
        per_epoch=len(steps),
    )


def _sample_of_mr(data: Path, documents: int) -> Corpus:
    corpus = load_corpus(data, "mr", "train")
    return corpus.take(np.random.default_rng(0).permutation(len(corpus))[:documents].tolist())


def compare(ranks: Ranks, arguments: Namespace) -> None:
    """The one process runs on the main rank, while the others sleep."""
    largest = BATCH * ranks.size
    corpus = _sample_of_mr(arguments.data, largest * max(MIN_STEPS, WARM_UP + arguments.steps) + HELD_OUT)
    alone = ranks.on_main_rank(lambda: with_gfnet(corpus, BATCH, Ranks(ranks.device), arguments))

    def report(contender: str, size: int, batch: int, steps: Steps, ours: Steps) -> None:
        if ranks.rank == 0:
            ratios = (steps.rate / alone.rate, ours.rate / steps.rate)
            print_row(contender, size, batch, steps.rate, *ratios, steps.traffic / size / 1e6)
        gc.collect()

    if ranks.rank == 0:
        print_machine("transformers", "deepspeed")
        print(f"ZeRO stage {arguments.zero}. `Trainer` runs in {'bf16' if has_bf16(ranks.device) else 'fp32'}.")
        ratios = ("over one process", "gfnet over it")
        print_table("contender", "ranks", "batch", "real tokens a second", *ratios, "MB that a rank sends in a step")
    report("gfnet", 1, BATCH, alone, alone)
    for batch in (largest, BATCH):
        ours = with_gfnet(corpus, batch, ranks, arguments)
        report("gfnet", ranks.size, batch, ours, ours)
        report("Trainer", ranks.size, batch, with_trainer(corpus, batch, ranks, arguments), ours)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds mr/train.jsonl.gz")
    parser.add_argument("--encoders", nargs="+", default=list(FULL.encoders))
    parser.add_argument("--zero", type=int, default=FULL.zero, choices=(1, 2, 3))
    parser.add_argument("--steps", type=int, default=4, help="that are timed")
    arguments = parser.parse_known_args()[0]  # a launcher may add its own
    # Huge pages, which the command line turns on for itself, go to the peer as well.
    os.environ.update(THP_MEM_ALLOC_ENABLE="1", TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    logging.disable(logging.WARNING)
    with join_ranks(make_config({"device": "cpu"})) as ranks:
        compare(ranks, arguments)


if __name__ == "__main__":
    main()

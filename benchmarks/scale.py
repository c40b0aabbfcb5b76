"""A run on shards of generated text with a tiny encoder, so that the corpus and its graph are what is measured.

Start it under a launcher. The shards and the scratch files go into the working folder.
"""

import logging
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest import mock

from benchmarks.steps import time_steps
from benchmarks.synthetic import random_encoder, write_shards
from benchmarks.timing import peak_memory, print_machine, print_row, print_table
from gfnet.config import Config, make_config
from gfnet.data.split import SharedReading, Split, make_split
from gfnet.data.store import Store, open_store
from gfnet.distributed import Ranks
from gfnet.io.read import read_corpus
from gfnet.training.batches import BatchSampler
from gfnet.training.fit import fit
from gfnet.training.process_group import join_ranks

# All ranks call each of these together.
STAGES = {
    "reading and splitting": "gfnet.training.fit.scatter",
    "words": "gfnet.training.rows.Texts.number",
    "encoding": "gfnet.training.encoding.EncodedCorpus._encode_all",
    "partition": "gfnet.views.training_set.partition",
    "graph": "gfnet.views.corpus.build_corpus_graph",
    "tokens": "gfnet.training.rows.Texts.tokenize",
    "training": "gfnet.training.loop.train",
}
WHOLE_RUN = "whole run"
WARM_UP_STEPS = 3


class Stages:
    """Notes this rank's seconds and peak private memory in each stage, and the size of the graph."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.seconds: dict[str, float] = defaultdict(float)
        self.private: dict[str, float] = defaultdict(float)
        self.keywords = 0
        self.edges = 0

    def watched(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, with its calls counted towards that stage."""

        def call(*arguments: Any, **options: Any) -> Any:
            self.ranks.all_gather(None)
            start = time.perf_counter()
            try:
                with peak_memory() as memory:
                    result = function(*arguments, **options)
            finally:  # timed steps end with an exception
                self.seconds[stage] += time.perf_counter() - start
                self.private[stage] = max(self.private[stage], memory["private"])
            if stage == "graph":
                self.keywords = len(result.keywords)
                self.edges = int(2 * result.frequency.sum() + result.from_keywords.nnz)
            return result

        return call


def fit_with_a_short_epoch(config: Config, source: SharedReading, ranks: Ranks, steps: int) -> None:
    """A whole run, whose epoch ends after that many steps."""
    all_steps = BatchSampler.steps
    with mock.patch.object(BatchSampler, "steps", lambda *arguments: islice(all_steps(*arguments), steps)):
        fit(config, source, ranks)


def measure(documents: int, encoder: str, ranks: Ranks, arguments: Namespace, shown: bool = True) -> None:
    """Writes the shards, trains on them for some steps, and prints a table of the stages."""
    settings = {"preset": "full", "encoders": [encoder], "views": "corpus", "cache": False, "tuning": {"epochs": 1}}
    config = make_config(settings)
    count = arguments.steps if shown else 1
    stages = Stages(ranks)
    with open_store(ranks, None) as data, ExitStack() as stack:
        folder = data.folder or Path(stack.enter_context(tempfile.TemporaryDirectory(dir=Path.cwd())))
        write_shards(folder, documents, arguments.words, arguments.format, ranks)

        def read(store: Store) -> Callable[[], Split]:
            corpus = read_corpus(str(folder), store=store)
            return partial(make_split, corpus, config.held_out, config.seed)

        for stage, name in STAGES.items():
            stack.enter_context(mock.patch(name, stages.watched(stage, resolve_name(name))))
        run = fit_with_a_short_epoch if arguments.finish else partial(time_steps, warm_up=WARM_UP_STEPS)
        steps = stages.watched(WHOLE_RUN, run)(config, SharedReading(read), ranks, count)

    private_by_rank = ranks.all_gather(dict(stages.private))
    if ranks.rank != 0 or not shown:
        return
    print(f"\n{documents:,} documents of {arguments.words} words in {arguments.format} shards")
    print(f"{stages.keywords:,} keywords and {stages.edges:,} edges")
    if not arguments.finish:
        print(f"A step takes {1000 * steps.seconds:,.0f} ms, and sends {steps.traffic / 2**20:,.0f} MB")
    print_table("stage", "seconds", *(f"peak private MB of rank {rank}" for rank in range(ranks.size)))
    for stage in (*STAGES, WHOLE_RUN):
        print_row(stage, stages.seconds[stage], *(private[stage] for private in private_by_rank))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--words", type=int, default=100, help="in a document")
    parser.add_argument("--format", choices=("parquet", "jsonl"), default="parquet", help="of the shards")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--finish", action="store_true", help="go on from those steps to the finished model")
    arguments = parser.parse_known_args()[0]  # a launcher may add its own
    logging.disable(logging.WARNING)
    with join_ranks(make_config()) as ranks, tempfile.TemporaryDirectory() as folder:
        encoder = random_encoder("tiny", Path(folder))
        measure(2000, encoder, ranks, arguments, shown=False)  # compiles
        if ranks.rank == 0:
            print_machine("deepspeed", "numba")
        for documents in arguments.documents:
            measure(documents, encoder, ranks, arguments)


if __name__ == "__main__":
    main()

"""A run on generated text with a tiny encoder, so that the graph is what is timed. Start it under a launcher."""

import logging
import tempfile
import time
from argparse import ArgumentParser
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.steps import time_steps
from benchmarks.synthetic import random_encoder, zipf_corpus
from benchmarks.timing import peak_memory, print_machine, print_row, print_table
from gfnet.config import make_config
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.training.process_group import join_ranks

PHASES = {
    "words": "gfnet.training.rows.Texts.number",
    "partition": "gfnet.views.training_set.partition",
    "graph": "gfnet.views.corpus.build_corpus_graph",
}


def measure(documents: int, encoder: str, ranks: Ranks, steps: int) -> list[Any]:
    seconds, peaks, sizes = defaultdict(float), [], {}

    def timed(phase: str, original: Any) -> Any:
        def call(*arguments: Any) -> Any:
            ranks.all_gather(None)
            with peak_memory() as memory:
                start, result = time.perf_counter(), original(*arguments)
                ranks.all_gather(None)
                seconds[phase] += time.perf_counter() - start
            peaks.append(memory["resident"])
            if phase == "graph":
                sizes.update(
                    keywords=len(result.keywords), edges=int(2 * result.frequency.sum() + result.from_keywords.nnz)
                )
            return result

        return call

    config = make_config({"preset": "full", "encoders": [encoder], "views": "corpus", "cache": False})
    with ExitStack() as patches, peak_memory() as memory:
        for phase, name in PHASES.items():
            patches.enter_context(mock.patch(name, timed(phase, resolve_name(name))))
        timing = time_steps(config, lambda: make_split(zipf_corpus(np.full(documents, 100)), 0.001, 0), ranks, steps, 3)
    building = [*(seconds[phase] for phase in PHASES), sum(seconds.values()), sum(ranks.all_gather(max(peaks)))]
    private = " + ".join(f"{own:,.0f}" for own in ranks.all_gather(memory["private"]))
    return [
        documents,
        *sizes.values(),
        *building,
        1000 * timing.seconds,
        timing.traffic / 2**20,
        private,
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[100_000, 1_000_000], help="of 100 words each")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_known_args()[0]  # a launcher may add its own
    logging.disable(logging.WARNING)
    with join_ranks(make_config()) as ranks, tempfile.TemporaryDirectory() as folder:
        encoder = random_encoder("tiny", Path(folder))
        measure(2000, encoder, ranks, 1)  # compiles
        if ranks.rank == 0:
            print_machine("deepspeed", "numba")
            building = *(f"{phase}, s" for phase in (*PHASES, "all three")), "their peak MB, all ranks"
            print_table(
                "documents", "keywords", "edges", *building, "step, ms", "sent a step, MB", "peak private MB of the run"
            )
        for documents in arguments.documents:
            cells = measure(documents, encoder, ranks, arguments.steps)
            if ranks.rank == 0:
                print_row(*cells)


if __name__ == "__main__":
    main()

"""What the benchmarks share: options, corpora, the timer and the table."""

import statistics
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

from gfnet.data.corpus import Corpus
from gfnet.hardware import default_device
from gfnet.io.read import read_corpus

RACE = ("case", "contender", "seconds", "over the first", "peak MB")


def parser_for(description: str | None, *corpora: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds NAME/train.jsonl.gz and NAME/test.jsonl.gz")
    parser.add_argument("--corpora", nargs="+", default=corpora)
    return parser


def load_corpus(data: Path, name: str, split: str) -> Corpus:
    return read_corpus(str(data / name / f"{split}.jsonl.gz"))


def load_texts(data: Path, name: str, *splits: str) -> list[str]:
    return [text for split in splits for text in load_corpus(data, name, split).texts]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


@contextmanager
def peak_memory() -> Iterator[dict[str, float]]:
    """In MB, sampled, once the block has ended: what is `resident`, and the `private` part, which no file backs."""
    peaks, done, process = {"resident": 0.0, "private": 0.0}, threading.Event(), psutil.Process()

    def sample() -> None:
        while True:
            memory = process.memory_info()
            now = {"resident": memory.rss, "private": memory.rss - getattr(memory, "shared", 0)}
            peaks.update({kind: max(peaks[kind], size / 2**20) for kind, size in now.items()})
            if done.wait(0.1):
                return

    (thread := threading.Thread(target=sample)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def print_machine(*packages: str) -> None:
    device = default_device()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{name}; " + ", ".join(f"{package} {version(package)}" for package in ("torch", *packages)))


def print_table(*titles: str) -> None:
    print("\n|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")


def _shown(cell: object) -> str:
    if isinstance(cell, float) and cell < 100:
        return f"{cell:.3g}"
    return f"{cell:,.0f}" if isinstance(cell, int | float) else str(cell)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(_shown, cells)), "|", flush=True)


def race(case: str, contenders: Mapping[str, Callable[[int], object]], rounds: int, scale: float = 1.0) -> None:
    """Prints each contender's median seconds, their ratio to the first's, and the process's peak memory.

    They take turns, and each is told the round. Round 0 warms them up, and does not count.
    """
    times, peaks = {name: [] for name in contenders}, dict.fromkeys(contenders, 0.0)
    for number in range(rounds + 1):
        for name, work in contenders.items():
            with peak_memory() as memory:
                times[name].append(seconds_of(partial(work, number)))
            peaks[name] = max(peaks[name], memory["resident"])
    medians = {name: scale * statistics.median(own[1:]) for name, own in times.items()}
    for name, seconds in medians.items():
        print_row(case, name, seconds, seconds / next(iter(medians.values())), peaks[name])

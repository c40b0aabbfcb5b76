"""What the benchmarks share: options, corpora, the timer and the table."""

import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

import torch

from gfnet.corpus.read import read_corpus
from gfnet.hardware import default_device


def parser_for(description: str | None, *corpora: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds NAME/train.jsonl.gz and NAME/test.jsonl.gz")
    parser.add_argument("--corpora", nargs="+", default=corpora)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def load_texts(data: Path, name: str, *splits: str) -> list[str]:
    return [text for split in splits for text in read_corpus(str(data / name / f"{split}.jsonl.gz")).texts]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def print_header(*packages: str) -> None:
    device = default_device()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{name}; " + ", ".join(f"{package} {version(package)}" for package in ("torch", *packages)))
    print("\n| case | contender | median, ms | over the first |\n|---|---|--:|--:|")


def race(case: str, contenders: Mapping[str, Callable[[], object]], rounds: int) -> None:
    """Prints a row a contender. They take turns, after one round that warms them up."""
    times = [[_seconds(work) for work in contenders.values()] for _ in range(rounds + 1)][1:]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    for name, seconds in zip(contenders, medians, strict=True):
        print(f"| {case} | {name} | {1000 * seconds:,.1f} | {seconds / medians[0]:.2f} |", flush=True)

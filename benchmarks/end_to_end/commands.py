"""Each command in a process of its own, once, with an empty vector cache.

Growth is measured with a tiny encoder, whose arithmetic would otherwise hide everything else.
"""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import numpy as np

from benchmarks.synthetic import random_encoder, write_rows
from benchmarks.timing import load_corpus, print_row, print_table


def time_process(*arguments: object, text: str = "") -> tuple[float, float]:
    """Seconds and peak MB."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as given:
        given.write(text)
        given.seek(0)
        start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
        streams = {"stdin": given, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | {"GFNET_CACHE": cache}, **streams) as process:
            peak = 0
            while process.poll() is None:  # a child's own high-water mark; `wait4` would include this process's
                status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
                peak = int(status.split()[0]) if status else peak
                time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak / 1024


def _row(case: str, command: str, *arguments: object, text: str = "") -> None:
    print_row(case, command, *time_process("-m", "gfnet", command, *arguments, "-q", text=text))


def start_up(model: Path, text: str, rounds: int) -> None:
    """These are compared with each other, so they take turns."""
    commands = {
        "--help": ("-m", "gfnet", "--help"),
        "`import torch, transformers`": ("-c", "import torch, transformers"),
    }
    commands["predict"] = "-m", "gfnet", "predict", model, "-", "-q"
    results = [[time_process(*command, text=text) for command in commands.values()] for _ in range(rounds)]
    for name, medians in zip(commands, np.median(results, axis=0), strict=True):
        print_row(f"start-up, median of {rounds}", name, *medians)


def run(arguments: Namespace) -> None:
    short, long = load_corpus(arguments.data, "tweet_emoji", "train"), load_corpus(arguments.data, "ohsumed", "test")
    words = " ".join(long.texts).split()
    print_table("case", "command", "seconds", "peak MB")
    start_up(arguments.model, short.texts[0], arguments.rounds)
    _row("1,000 short", "predict", arguments.model, "-", "--lines", text="\n".join(short.texts[:1000]))
    for size in (20, 300, 3000, 30_000):
        _row(f"{size:,} words", "explain", arguments.model, "-", text=" ".join(words[:size]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        encoder, model = random_encoder("tiny", folder), folder / "model"
        for kind, corpus, rows in (
            ("short", short, 2000),
            ("short", short, 20_000),
            ("long", long, 400),
            ("long", long, 4000),
        ):
            case, data = f"{rows:,} {kind}, tiny encoder", write_rows(corpus.take(range(rows)), folder / "rows.jsonl")
            _row(case, "inspect", data)
            _row(
                case,
                "train",
                data,
                "--out",
                model,
                "--overwrite",
                "--encoders",
                encoder,
                "--epochs",
                1,
                "--set",
                "folds=1",
            )
            _row(case, "evaluate", model, data)
            for command, output in (("predict", "out.csv"), ("embed", "out.npy"), ("report", "out.html")):
                _row(case, command, model, data, "-o", folder / output)

"""A loaded model, with all its views, beside sentence-transformers' `encode` alone. Nothing is cached.

A large case is timed on some of the batches that the peer would form of it, evenly spread, and scaled up.
"""

import json
import random
import subprocess
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from sentence_transformers import SentenceTransformer

from benchmarks.peers import has_bf16
from benchmarks.timing import RACE, load_texts, print_table, race
from gfnet import TextClassifier
from gfnet.hardware import default_device

CORPORA = {"short": "mr", "long": "ohsumed"}
ROWS = (1000, 20_000)
SINGLES = 15  # in a row, since the contender before leaves its threads spinning for a while
BATCH = 32  # the peer's default
WORDS = 15_000  # in a round


def sample_batches(texts: list[str]) -> list[str]:
    ordered = sorted(texts, key=len, reverse=True)
    batches = [ordered[first : first + BATCH] for first in range(0, len(ordered), BATCH)]
    kept = min(len(batches), max(3, len(batches) * WORDS // sum(len(text.split()) for text in texts)))
    return [text for number in range(kept) for text in batches[(2 * number + 1) * len(batches) // (2 * kept)]]


def _sentence_transformers(encoders: list[str], dtype: str) -> Callable[[list[str]], object]:
    peers = [SentenceTransformer(name, model_kwargs={"dtype": dtype}) for name in encoders]
    for peer in peers:
        peer.max_seq_length = 512  # so that both sides read the same tokens, but for the few texts that it cuts
    return lambda texts: [peer.encode(texts) for peer in peers]


def _onnx(python: str, encoders: list[str], stack: ExitStack) -> Callable[[list[str]], object]:
    """It pins an older transformers, so it runs in a process of its own, which the memory column leaves out."""
    command = [python, Path(__file__).with_name("onnx_peer.py"), *encoders]
    peer = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))

    def encode(texts: list[str]) -> object:
        print(json.dumps(texts), file=peer.stdin, flush=True)
        return next(line for line in peer.stdout if line == "done\n")

    return encode


def _one_by_one(call: Callable[[list[str]], object], texts: list[str], number: int) -> None:
    for text in texts[number * SINGLES : (number + 1) * SINGLES]:
        call([text])


def run(arguments: Namespace) -> None:
    model = TextClassifier.load(arguments.model)
    work = {"predict": model.predict, "transform": model.transform}
    work["sentence-transformers"] = _sentence_transformers(list(model.encoders), "float32")
    if has_bf16(default_device()):
        work["the same in bf16"] = _sentence_transformers(list(model.encoders), "bfloat16")
    with ExitStack() as stack:
        if arguments.onnx_python:
            work["its ONNX back end"] = _onnx(arguments.onnx_python, list(model.encoders), stack)
        print_table(*RACE)
        for kind, name in CORPORA.items():
            corpus = load_texts(arguments.data, name, "test", "train")
            random.Random(0).shuffle(corpus)
            singly = {key: partial(_one_by_one, call, corpus) for key, call in work.items()}
            race(f"1 {kind}", singly, 2 + arguments.rounds, 1 / SINGLES)
            for rows in ROWS:
                texts = sample_batches((corpus * 3)[:rows])
                texts = [
                    f"{text} {row}" if text in texts[:row] else text for row, text in enumerate(texts)
                ]  # no copies
                batched = {
                    key: lambda n, call=call, batch=texts: call(batch if n else batch[:2]) for key, call in work.items()
                }
                race(f"{rows:,} {kind}, from {len(texts):,}", batched, arguments.rounds, rows / len(texts))

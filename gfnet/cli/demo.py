"""`gfnet demo`: trains on a corpus that every Python has, and shows what to try next."""

import math
import shlex
import shutil
import sys
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from gfnet.cli.files import atomic_write
from gfnet.cli.inputs import read_config
from gfnet.cli.outputs import serialise
from gfnet.cli.train import check_output_folder, lock_output_folder, train_and_save
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.errors import GfnetError
from gfnet.io.docstrings import standard_library_corpus
from gfnet.text import printable

if TYPE_CHECKING:
    from gfnet.model.model import Model

EXAMPLES = 5
EXAMPLE_WIDTH = 96  # characters


def run(arguments: Namespace) -> None:
    """Writes the corpus and a model trained on it to `--out`, and classifies a few texts that training never saw."""
    corpus_file = arguments.out / "docstrings.csv"
    with lock_output_folder(arguments):
        config = read_config(arguments)
        corpus = standard_library_corpus()
        overwrite = check_output_folder(arguments)
        _save_corpus(corpus, corpus_file, overwrite)

        train, examples = _set_examples_aside(corpus)
        split = make_split(train, config.held_out, config.seed)
        fitted = train_and_save(arguments, config, split, reading={})
        if fitted is not None:
            _print_predictions(fitted.model, examples)
            _print_next_steps(arguments.out, corpus_file)


def _save_corpus(corpus: Corpus, path: Path, overwrite: bool) -> None:
    rows = zip(corpus.texts, corpus.labels, strict=True)
    records = ({"text": text, "label": label} for text, label in rows)
    content = b"".join(serialise(records, ".csv"))
    if path.exists() and path.read_bytes() != content and not overwrite:
        raise GfnetError(f"{path} already exists; pass --overwrite to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)


def _set_examples_aside(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """The rows to train on, and a few evenly spaced others."""
    step = math.ceil(len(corpus) / EXAMPLES)
    examples = corpus.take(range(0, len(corpus), step))
    other_rows = [row for row, text in enumerate(corpus.texts) if text not in examples.texts]
    return corpus.take(other_rows), examples


def _print_predictions(model: "Model", examples: Corpus) -> None:
    logits = model.logits(examples.texts)
    predictions = model.decision.targets(model.fusion.scores(logits))
    probabilities = model.fusion.probabilities(logits)
    print("\nWhich package is this docstring from? Some that training never saw:\n")
    for row, predicted in enumerate(predictions):
        text = textwrap.shorten(examples.texts[row], EXAMPLE_WIDTH)
        probability = probabilities[row][predicted]
        print(f"  {printable(text)}")
        print(f"    predicted {model.classes[predicted]} ({probability:.0%}), truly {examples.labels[row]}")


def _print_next_steps(model_folder: Path, corpus_file: Path) -> None:
    program = ["gfnet"] if shutil.which("gfnet") else [sys.executable, "-m", "gfnet"]
    predict = [*program, "predict", str(model_folder), str(corpus_file)]
    explain = [*program, "explain", str(model_folder), "Parse the headers of a message."]
    print(f"\n{corpus_file} shows the format for your own corpus. Next, try:\n")
    print(" ", shlex.join(predict))
    print(" ", shlex.join(explain))

"""`gfnet demo`"""

import shlex
import shutil
import sys
import textwrap
from argparse import Namespace

from gfnet.cli.files import replacing
from gfnet.cli.inputs import read_config
from gfnet.cli.outputs import serialise
from gfnet.cli.train import check_out, claim_out, train_and_save
from gfnet.data.split import make_split
from gfnet.errors import GfnetError
from gfnet.io.docstrings import standard_library_corpus
from gfnet.text import printable

EXAMPLES = 5


def run(arguments: Namespace) -> None:
    with claim_out(arguments):
        _demonstrate(arguments)


def _demonstrate(arguments: Namespace) -> None:
    config, corpus = read_config(arguments), standard_library_corpus()
    overwrite = check_out(arguments)
    records = ({"text": text, "label": label} for text, label in zip(corpus.texts, corpus.labels, strict=True))
    file, content = arguments.out / "docstrings.csv", b"".join(serialise(records, ".csv"))
    if file.exists() and file.read_bytes() != content and not overwrite:
        raise GfnetError(f"{file} already exists; pass --overwrite to replace it")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with replacing(file) as written:
        written.write(content)

    examples = corpus.take(range(0, len(corpus), -(-len(corpus) // EXAMPLES)))
    rest = corpus.take(row for row, text in enumerate(corpus.texts) if text not in examples.texts)
    split = make_split(rest, config.held_out, config.seed)
    if (fitted := train_and_save(arguments, config, split, {})) is None:
        return
    model = fitted.model
    print("\nWhich package is this docstring from? Some that training never saw:\n")
    logits = model.logits(examples.texts)
    answers = model.decision.targets(model.fusion.scores(logits))
    for row, probabilities in enumerate(model.fusion.probabilities(logits)):
        answer = answers[row]
        print(f"  {printable(textwrap.shorten(examples.texts[row], 96))}")
        print(f"    predicted {model.classes[answer]} ({probabilities[answer]:.0%}), truly {examples.labels[row]}")
    print(f"\n{file} shows the format for your own corpus. Next, try:\n")
    program = ["gfnet"] if shutil.which("gfnet") else [sys.executable, "-m", "gfnet"]
    print(" ", shlex.join([*program, "predict", str(arguments.out), str(file)]))
    print(" ", shlex.join([*program, "explain", str(arguments.out), "Parse the headers of a message."]))

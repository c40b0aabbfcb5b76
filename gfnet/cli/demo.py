"""`gfnet demo`"""

import shlex
import shutil
import sys
import textwrap
from argparse import Namespace

from gfnet.cli.inputs import read_config
from gfnet.cli.outputs import serialise
from gfnet.cli.train import train_and_save
from gfnet.corpus.docstrings import standard_library_corpus
from gfnet.corpus.split import make_split
from gfnet.errors import GfnetError
from gfnet.model.folder import check_destination
from gfnet.text import printable

EXAMPLES = 5


def run(arguments: Namespace) -> None:
    config, corpus = read_config(arguments), standard_library_corpus()
    check_destination(arguments.out, arguments.overwrite)
    records = ({"text": text, "label": label} for text, label in zip(corpus.texts, corpus.labels, strict=True))
    file, content = arguments.out / "docstrings.csv", b"".join(serialise(records, ".csv"))
    if file.exists() and file.read_bytes() != content and not arguments.overwrite:
        raise GfnetError(f"{file} already exists; pass --overwrite to replace it")
    arguments.out.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)

    examples = corpus.take(range(0, len(corpus), -(-len(corpus) // EXAMPLES)))
    rest = corpus.take(row for row, text in enumerate(corpus.texts) if text not in examples.texts)
    split = make_split(rest, config.held_out, config.seed)
    if (fitted := train_and_save(arguments, config, split, {})) is None:
        return
    model = fitted.model
    print("\nWhich package is this docstring from? Some that training never saw:\n")
    for text, label, chances in zip(examples.texts, examples.labels, model.probabilities(examples.texts), strict=True):
        print(f"  {printable(textwrap.shorten(text, 96))}")
        print(f"    predicted {model.classes[chances.argmax()]} ({chances.max():.0%}), truly {label}")
    print(f"\n{file} shows the format for your own corpus. Next, try:\n")
    program = ["gfnet"] if shutil.which("gfnet") else [sys.executable, "-m", "gfnet"]
    print(" ", shlex.join([*program, "predict", str(arguments.out), str(file)]))
    print(" ", shlex.join([*program, "explain", str(arguments.out), "Parse the headers of a message."]))

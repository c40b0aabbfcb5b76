"""The commands and their arguments. Imports nothing heavy, so that `--help` is instant.

A command `NAME` is an entry in `COMMANDS` and a module `gfnet.cli.NAME` with a function `run(arguments)`.
"""

import os
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any, NoReturn

import gfnet
from gfnet.cli.options import (
    add_data_options,
    add_keep_option,
    add_model_options,
    add_saving_options,
    add_training_options,
    name_list,
    positive_integer,
)

UNRECOGNIZED = "unrecognized arguments:"


class _Parser(ArgumentParser):
    """Takes no abbreviated options, and reports a mistake in one line."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.add_argument("--local_rank", help=SUPPRESS)  # the DeepSpeed launcher adds it

    def error(self, message: str) -> NoReturn:
        if message.startswith(UNRECOGNIZED):
            surplus = message.removeprefix(UNRECOGNIZED).split()
            if surplus and os.path.isfile(surplus[0]):  # noqa: PTH113  # `Path` raises for a long word
                message = f"{surplus[0]} is a file too many; name a folder of shards, or put their glob in quotes"
        self.exit(2, f"gfnet: {message}; see `{self.prog} --help`\n")


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("gfnet-demo"), metavar="DIR", help="default: %(default)s")
    add_training_options(parser)
    add_saving_options(parser)


def _inspect(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_training_options(parser)


def _train(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model folder to write")
    parser.add_argument("--valid", metavar="DATA", help="held-out rows, in place of a split of DATA")
    parser.add_argument("--unlabelled", metavar="DATA", help="more texts for the graph")
    add_training_options(parser)
    add_saving_options(parser)


def _compare(parser: ArgumentParser) -> None:
    add_data_options(parser)
    parser.add_argument("--test", metavar="DATA", help="default: a fifth of DATA")
    parser.add_argument("--unlabelled", metavar="DATA", help="more texts for the graph")
    parser.add_argument("--seeds", type=positive_integer, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--ablations", type=name_list, default=[], metavar="A,B", help="names from the manual, or all")
    parser.add_argument("--against", type=name_list, default=[], metavar="A,B", help="more encoders to score alone")
    parser.add_argument("--baselines", action=BooleanOptionalAction, default=True, help="default: with them")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    add_training_options(parser)


def _evaluate(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")


def _predict(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .jsonl, .csv or .tsv; default: stdout")
    parser.add_argument("--top-k", type=positive_integer, metavar="K", help="also list the K likeliest classes")
    add_keep_option(parser)


def _embed(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a .npy or .parquet")
    parser.add_argument("--view", help="one view's vector, in place of all of them joined")
    add_keep_option(parser)


def _explain(parser: ArgumentParser) -> None:
    add_model_options(parser)
    parser.add_argument("text", metavar="TEXT", help="the text itself, or - for standard input")
    parser.add_argument("--label", metavar="CLASS", help="default: the answer")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page")
    parser.add_argument("--json", action="store_true", help="print JSON, with offsets into the text")
    parser.add_argument("--encoding", help="of standard input")


def _report(parser: ArgumentParser) -> None:
    add_model_options(parser)
    add_data_options(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the page to write")


def _doctor(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="check only this one; default: the CPU and every CUDA GPU")


# Each command's name, the function that adds its arguments, and its summary.
COMMANDS = (
    ("demo", _demo, "train on the docstrings of Python's standard library"),
    ("inspect", _inspect, "count a corpus's classes, blanks and duplicates, and forecast its training"),
    ("train", _train, "train a classifier on a labelled corpus"),
    ("compare", _compare, "score baselines, each view, the fusion and ablations on one corpus"),
    ("evaluate", _evaluate, "score a model on labelled rows"),
    ("predict", _predict, "write each row's label and probability as JSON Lines"),
    ("embed", _embed, "write each row's vector"),
    ("explain", _explain, "show which words and sentences of a text speak for a class, and against it"),
    ("report", _report, "write one HTML page of scores, mistakes and figures"),
    ("doctor", _doctor, "print devices, versions and the chosen kernels, and check those against the reference"),
)


def build_parser() -> ArgumentParser:
    """The parser of the whole command line. It puts the chosen command's name in `command`."""
    parser = _Parser(prog="gfnet", description=gfnet.__doc__)
    parser.add_argument("--version", action="version", version=f"gfnet {gfnet.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, add_arguments, summary in COMMANDS:
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.add_argument("-q", "--quiet", action="store_true", help="no progress bars or logs")
        add_arguments(subparser)
    return parser

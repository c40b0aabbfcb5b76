"""The commands and their arguments. Imports nothing heavy, so that `--help` is instant."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any, NoReturn

import gfnet


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.add_argument("--local_rank", help=SUPPRESS)  # the DeepSpeed launcher adds it

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gfnet: {message}; see `{self.prog} --help`\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def _separator(text: str) -> str:
    if not text:
        raise ArgumentTypeError("must not be empty")
    return text


def _add_hardware(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument("--device", default=default, help="such as cpu, cuda:1 or mps; default: a GPU if there is one")
    parser.add_argument(
        "--kernels",
        default=default,
        choices=("auto", "triton", "numba", "reference"),
        help="default: the quickest that work on the device",
    )


def _add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="DIR", help="the folder that `train` wrote")
    _add_hardware(parser, "auto")


def _add_data(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a table, a text file, a folder, a dataset's name, or - for input")
    group = parser.add_argument_group("reading DATA, when it is ambiguous")
    columns: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    group.add_argument("--text", **columns, help="the text column, by name or number from 1; several are joined")
    group.add_argument("--label", **columns, help="the label column; or several, of names or of 0 and 1")
    group.add_argument("--label-separator", type=_separator, metavar="S", help="between a row's labels, or none")
    group.add_argument("--encoding", help="the file's encoding")
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")
    group.add_argument("--lines", action="store_true", help="every line is a text, whatever it holds")
    group.add_argument("--line-format", metavar="F", help="of lines with a label, such as '{label} {text}'")
    group.add_argument("--exact-labels", action="store_true", help="keep Pos and pos, or 1 and 1.0, as two classes")


def _add_training(parser: ArgumentParser) -> None:
    parser.add_argument("--preset", help="fast (the default), full, deep-fusion or cographnet")
    parser.add_argument("--config", type=Path, metavar="F.yaml", help="settings that override the preset")
    parser.add_argument("--encoders", metavar="A,B", help="Hugging Face names or folders")
    parser.add_argument("--epochs", type=int, metavar="N", help="epochs of tuning, or else of the graph views")
    parser.add_argument("--seed", type=int, metavar="N", help="seeds the split and the training")
    parser.add_argument("--class-weights", metavar="W", help="balanced, or weights such as spam=3,other=0.5")
    parser.add_argument(
        "--optimize",
        choices=("auto", "accuracy", "macro-f1", "micro-f1"),
        help="the score that the answers aim at; default: chosen from the labels",
    )
    parser.add_argument(
        "--as-classes", action="store_true", default=None, help="even if the labels look like measurements"
    )
    _add_hardware(parser, None)
    parser.add_argument("--zero", type=int, choices=(1, 2, 3), help="ZeRO stage, under the deepspeed launcher")
    parser.add_argument("--deepspeed", metavar="F.json", help="your own DeepSpeed settings, under that launcher")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="key=value", help="any setting")


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="gfnet", description=gfnet.__doc__)
    parser.add_argument("--version", action="version", version=f"gfnet {gfnet.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, *, reads_model: bool = False) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument("-q", "--quiet", action="store_true", help="no progress bars or logs")
        if reads_model:
            _add_model(added)
            _add_data(added)
        return added

    demo = command("demo", "train on the docstrings of Python's standard library")
    demo.add_argument("--out", type=Path, default=Path("gfnet-demo"), metavar="DIR", help="default: %(default)s")
    _add_training(demo)

    inspect = command("inspect", "count a corpus's classes, blanks and duplicates, and forecast its training")
    _add_data(inspect)
    inspect.add_argument("--json", action="store_true", help="print JSON")
    _add_training(inspect)

    train = command("train", "train a classifier on a labelled corpus")
    _add_data(train)
    train.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model folder to write")
    train.add_argument("--valid", metavar="DATA", help="held-out rows, in place of a split of DATA")
    train.add_argument("--unlabelled", metavar="DATA", help="more texts for the graph")
    _add_training(train)
    for saving in (demo, train):
        saving.add_argument(
            "--overwrite", action="store_true", help="replace a model or a checkpoint that is already in DIR"
        )
        saving.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR, if there is one")

    compare = command("compare", "score baselines, each view, the fusion and ablations on one corpus")
    _add_data(compare)
    compare.add_argument("--test", metavar="DATA", help="default: a fifth of DATA")
    compare.add_argument("--unlabelled", metavar="DATA", help="more texts for the graph")
    compare.add_argument("--seeds", type=_count, default=3, metavar="N", help="default: %(default)s")
    compare.add_argument("--ablations", type=_names, default=[], metavar="A,B", help="names from the manual, or all")
    compare.add_argument("--against", type=_names, default=[], metavar="A,B", help="more encoders to score alone")
    compare.add_argument("--baselines", action=BooleanOptionalAction, default=True, help="default: with them")
    compare.add_argument("--json", action="store_true", help="print JSON in place of the table")
    _add_training(compare)

    evaluate = command("evaluate", "score a model on labelled rows", reads_model=True)
    evaluate.add_argument("--json", action="store_true", help="print JSON in place of tables")

    predict = command("predict", "write each row's label and probability as JSON Lines", reads_model=True)
    predict.add_argument("-o", "--output", type=Path, metavar="FILE", help="a .jsonl, .csv or .tsv; default: stdout")
    predict.add_argument("--top-k", type=_count, metavar="K", help="also list the K likeliest classes")

    embed = command("embed", "write each row's vector", reads_model=True)
    embed.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="a .npy or .parquet")
    embed.add_argument("--view", help="one view's vector, in place of all of them joined")
    for own in (predict, embed):
        own.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy a column to the output")

    explain = command("explain", "show which words and sentences of a text speak for a class, and against it")
    _add_model(explain)
    explain.add_argument("text", metavar="TEXT", help="the text itself, or - for standard input")
    explain.add_argument("--label", metavar="CLASS", help="default: the answer")
    explain.add_argument("--html", type=Path, metavar="FILE", help="also write a page")
    explain.add_argument("--json", action="store_true", help="print JSON, with offsets into the text")
    explain.add_argument("--encoding", help="of standard input")

    report = command("report", "write one HTML page of scores, mistakes and figures", reads_model=True)
    report.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the page to write")

    doctor = command("doctor", "print devices, versions and the chosen kernels, and check those against the reference")
    doctor.add_argument("--device", help="check only this one; default: the CPU and every CUDA GPU")
    return parser

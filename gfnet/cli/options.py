"""Groups of options that several commands share, and the checks of their values."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path


def name_list(text: str) -> list[str]:
    """Parses `a, b` as `["a", "b"]`."""
    names = [name.strip() for name in text.split(",")]
    return [name for name in names if name]


def positive_integer(text: str) -> int:
    """Parses a whole number of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def _non_empty(text: str) -> str:
    if not text:
        raise ArgumentTypeError("must not be empty")
    return text


def _add_hardware_options(parser: ArgumentParser, default: str | None) -> None:
    parser.add_argument("--device", default=default, help="such as cpu, cuda:1 or mps; default: a GPU if there is one")
    parser.add_argument(
        "--kernels",
        default=default,
        choices=("auto", "triton", "numba", "reference"),
        help="default: the quickest that work on the device",
    )


def add_model_options(parser: ArgumentParser) -> None:
    """Adds the folder of a trained model, and the options that say where it runs."""
    parser.add_argument("model", type=Path, metavar="DIR", help="the folder that `train` wrote")
    _add_hardware_options(parser, default="auto")


def add_data_options(parser: ArgumentParser) -> None:
    """Adds the input, `DATA`, and the options that say how to read it."""
    parser.add_argument(
        "data",
        metavar="DATA",
        help="a table, a text file, a folder, a glob of shards in quotes, a dataset's name, or - for input",
    )
    group = parser.add_argument_group("reading DATA, when it is ambiguous")
    group.add_argument(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the text column, by name or number from 1; several are joined",
    )
    group.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="COLUMN",
        help="the label column; or several, of names or of 0 and 1",
    )
    group.add_argument("--label-separator", type=_non_empty, metavar="S", help="between a row's labels, or none")
    group.add_argument("--encoding", help="the file's encoding")
    group.add_argument("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook")
    group.add_argument("--lines", action="store_true", help="every line is a text, whatever it holds")
    group.add_argument("--line-format", metavar="F", help="of lines with a label, such as '{label} {text}'")
    group.add_argument("--exact-labels", action="store_true", help="keep Pos and pos, or 1 and 1.0, as two classes")


def add_training_options(parser: ArgumentParser) -> None:
    """Adds the options that set the config. One that is not given is None, and leaves the preset's value alone."""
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
        "--as-classes",
        action="store_true",
        default=None,
        help="even if the labels look like measurements",
    )
    _add_hardware_options(parser, default=None)
    parser.add_argument("--zero", type=int, choices=(1, 2, 3), help="ZeRO stage, under the deepspeed launcher")
    parser.add_argument("--deepspeed", metavar="F.json", help="your own DeepSpeed settings, under that launcher")
    parser.add_argument("--set", nargs="+", action="extend", default=[], metavar="key=value", help="any setting")


def add_saving_options(parser: ArgumentParser) -> None:
    """Adds the options that say what to do with an output folder that is already in use."""
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a model or a checkpoint that is already in DIR",
    )
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in DIR, if there is one")


def add_keep_option(parser: ArgumentParser) -> None:
    """Adds `--keep`, for a command that writes a record for each row of its input."""
    parser.add_argument("--keep", action="append", default=[], metavar="COLUMN", help="copy a column to the output")

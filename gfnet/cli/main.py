"""Runs a command, and turns what the user can mend into one line."""

import io
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from gfnet.cli.arguments import build_parser
from gfnet.errors import GfnetError, Stopped
from gfnet.launch import keep_to_the_users_gpus
from gfnet.text import printable

# A shell reports a process that a signal ended as 128 plus the signal's number.
EXIT_SIGINT = 130
EXIT_SIGPIPE = 141
EXIT_SIGTERM = 143


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line, and returns its exit status.

    Args:
        argv: The arguments after `gfnet`. By default, those of this process.

    Example:
        >>> main(["train", "reviews.csv", "--out", "model", "--quiet"])
    """
    arguments = build_parser().parse_args(argv)
    _prepare_process(arguments.quiet)
    try:
        _run_command(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, sys.stdout.fileno())
        return EXIT_SIGPIPE
    except Stopped as error:
        _print_error(error)
        return EXIT_SIGTERM
    except (GfnetError, OSError) as error:
        _print_error(error)
        return 1
    except KeyboardInterrupt:
        print("gfnet: interrupted", file=sys.stderr)
        return EXIT_SIGINT
    return 0


def _prepare_process(quiet: bool) -> None:
    """Sets what must be set before torch and the Hugging Face libraries are imported."""
    keep_to_the_users_gpus()
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    # Huge pages for torch's large CPU tensors, which would otherwise be faulted in anew at each step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may lie outside the terminal's character set
        sys.stdout.reconfigure(errors="backslashreplace")


def _run_command(arguments: Namespace) -> None:
    from gfnet.progress import showing_logs

    is_main_rank = os.environ.get("RANK", "0") == "0"
    level = logging.INFO if is_main_rank and not arguments.quiet else logging.WARNING
    with showing_logs(True, level):
        command = import_module(f"gfnet.cli.{arguments.command}")
        command.run(arguments)
    sys.stdout.flush()


def _print_error(error: Exception) -> None:
    message = " ".join(str(error).split())
    sys.stderr.write(f"gfnet: {printable(message)}\n")  # in one write, since ranks share the stream

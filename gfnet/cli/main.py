"""Runs a command, and turns what the user can mend into one line."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from gfnet.cli.arguments import build_parser
from gfnet.errors import GfnetError, Stopped
from gfnet.launch import keep_to_the_users_gpus
from gfnet.text import printable


def _quieten_libraries(quiet: bool) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    keep_to_the_users_gpus()
    _quieten_libraries(arguments.quiet)
    # Huge pages for torch's large CPU tensors, which would otherwise be faulted in anew at each step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may lie outside the terminal's character set
        sys.stdout.reconfigure(errors="backslashreplace")
    from gfnet.progress import showing_logs

    quiet = arguments.quiet or os.environ.get("RANK", "0") != "0"
    try:
        with showing_logs(True, logging.WARNING if quiet else logging.INFO):
            import_module(f"gfnet.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (GfnetError, OSError) as error:
        sys.stderr.write(
            f"gfnet: {printable(' '.join(str(error).split()))}\n"
        )  # in one piece, since ranks share the stream
        return 143 if isinstance(error, Stopped) else 1
    except KeyboardInterrupt:
        print("gfnet: interrupted", file=sys.stderr)
        return 130
    return 0

"""Writes a command's output file, whole or not at all, and never over what the command reads."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from gfnet.errors import GfnetError
from gfnet.io.formats.sources import STANDARD_INPUT
from gfnet.io.shards.finding import files_matching

MODEL_FOLDER_ENTRY = re.compile(r"gfnet\.json|model-\d+|checkpoints")


def check_output(path: Path, source: str | None, model: Path) -> None:
    """Refuses an output file that cannot or must not be written, so that a command fails before its work.

    Args:
        path: The file to write.
        source: The command's input: a file, a folder, a glob, `-`, or None if it reads none.
        model: The folder of the command's model.
    """
    if _is_stream(path):
        return
    target = path.resolve()
    if source is not None and target.exists() and _is_input(target, source):
        raise GfnetError(f"the output {path} would overwrite the input")
    if _is_part_of_model(target, model.resolve()):
        raise GfnetError(f"the output {path} would damage the model")
    if not _is_writable(target):
        raise GfnetError(f"cannot write the file {path}")


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a temporary file, which replaces `path` if the `with` statement ends without an error.

    Until then, an earlier file stays as it is. A pipe or a device is written in place.
    """
    if _is_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()  # a link stays a link
    temporary = target.with_name(f".gfnet-{secrets.token_hex(8)}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise GfnetError(f"cannot write the file {path}: {error.strerror or error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Whether the path is a pipe or a device, such as `/dev/stdout`."""
    if path.as_posix().startswith(("/dev/std", "/dev/fd/")):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


def _is_input(file: Path, source: str) -> bool:
    """Whether the file is the source or one of its shards, lies within it, or is redirected to standard input."""
    try:
        if source == STANDARD_INPUT:
            redirected = os.fstat(sys.stdin.fileno())
            return os.path.samestat(file.stat(), redirected)
        source_path = Path(source).resolve()
        if source_path.is_dir():
            return file.is_relative_to(source_path)
        if source_path.exists():
            return file.samefile(source)
        return any(map(file.samefile, files_matching(source)))
    except OSError:
        return False


def _is_part_of_model(file: Path, model: Path) -> bool:
    if file == model or not file.is_relative_to(model):
        return False
    entry = file.relative_to(model).parts[0]
    return MODEL_FOLDER_ENTRY.fullmatch(entry) is not None


def _is_writable(file: Path) -> bool:
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        return False
    return not file.exists() or os.access(file, os.W_OK)

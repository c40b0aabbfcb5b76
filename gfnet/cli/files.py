"""Writes a command's output file, whole or not at all, and never over what the command reads."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gfnet.errors import GfnetError
from gfnet.io.formats.sources import STANDARD_INPUT

OF_A_MODEL = re.compile(r"gfnet\.json|model-\d+|checkpoints")


def check_output(path: Path, source: str | None, model: Path) -> None:
    """Fails before the work, not after it. `source` is the command's input, and `model` its model's folder."""
    if _is_a_stream(path):
        return
    target = path.resolve()
    if source is not None and target.exists() and _is_input(target, source):
        raise GfnetError(f"the output {path} would overwrite the input")
    inside = target.relative_to(model.resolve()).parts if target.is_relative_to(model.resolve()) else ()
    if inside and OF_A_MODEL.fullmatch(inside[0]):
        raise GfnetError(f"the output {path} would damage the model")
    if target.is_dir() or not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise GfnetError(f"cannot write the file {path}")


def _is_a_stream(path: Path) -> bool:
    """Such as a pipe or `/dev/stdout`, which can only be written in place."""
    is_special = path.exists() and not path.is_file() and not path.is_dir()
    return is_special or path.as_posix().startswith(("/dev/std", "/dev/fd/"))


def _is_input(file: Path, source: str) -> bool:
    with suppress(OSError):
        if source == STANDARD_INPUT:
            return os.path.samestat(file.stat(), os.fstat(sys.stdin.fileno()))
        return file.samefile(source) or (Path(source).is_dir() and file.is_relative_to(Path(source).resolve()))
    return False


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the path's place once the block has ended well. Until then, an earlier file stays as it is."""
    if _is_a_stream(path):
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f".gfnet-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise GfnetError(f"cannot write the file {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)

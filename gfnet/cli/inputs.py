"""Turns arguments into a corpus, settings and a checked output path."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from gfnet.config import Config, make_config, parse_assignment, read_settings
from gfnet.corpus.corpus import Corpus
from gfnet.corpus.read import read_corpus
from gfnet.errors import GfnetError


def read_data(arguments: Namespace, source: str, **options: Any) -> Corpus:
    shared = {name: getattr(arguments, name) for name in ("text", "label", "encoding", "header")}
    return read_corpus(source, **shared, **options)


def read_config(arguments: Namespace) -> Config:
    """From weakest to strongest: the preset, `--config`, the named flags, `--set`."""
    flags = {name: getattr(arguments, name) for name in ("preset", "encoders", "seed", "zero", "deepspeed")}
    layers = [read_settings(arguments.config) if arguments.config else {}]
    layers.append({name: value for name, value in flags.items() if value is not None})
    assignments = [parse_assignment(assignment) for assignment in arguments.set]
    if arguments.epochs is not None:
        section = "tuning" if make_config(*layers, *assignments).tune else "training"
        layers.append({section: {"epochs": arguments.epochs}})
    return make_config(*layers, *assignments)


def check_output(path: Path, source: str) -> None:
    """Fails before the work, not after it."""
    if path.exists() and Path(source).exists() and path.samefile(source):
        raise GfnetError(f"the output {path} would overwrite the input")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise GfnetError(f"cannot write the file {path}")

"""Turns arguments into a corpus, settings and a checked output path."""

import json
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gfnet.config import Config, config_from, parse_assignment, read_settings
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes
from gfnet.errors import GfnetError
from gfnet.io.read import read_corpus
from gfnet.progress import log

if TYPE_CHECKING:
    from gfnet.model.model import Model

READING = ("text", "label", "label_separator", "encoding", "header", "sheet", "lines", "line_format", "exact_labels")
NAMED_SETTINGS = ("preset", "encoders", "seed", "device", "kernels", "optimize", "as_classes", "zero", "deepspeed")


def read_data(arguments: Namespace, source: str, **options: Any) -> Corpus:
    """A command that reads a model looks first for the columns and the classes that it was trained on."""
    if "model" in arguments:
        options["split"] = "test"
        with suppress(OSError, ValueError, KeyError, TypeError):  # loading the model will say what is wrong
            manifest = json.loads((arguments.model / "gfnet.json").read_bytes())
            options |= {"usual": dict(manifest["reading"]), "classes": list(map(str, manifest["classes"]))}
    return read_corpus(source, **{name: getattr(arguments, name) for name in READING}, **options)


def read_config(arguments: Namespace) -> Config:
    named = {name: getattr(arguments, name) for name in NAMED_SETTINGS}
    if weights := arguments.class_weights:
        pairs = [pair.rpartition("=") for pair in weights.split(",")]
        named["class_weights"] = {name.strip(): weight for name, _, weight in pairs} if "=" in weights else weights
    file = read_settings(arguments.config) if arguments.config else {}
    return config_from(file, named, arguments.epochs, [parse_assignment(assignment) for assignment in arguments.set])


def read_model(arguments: Namespace) -> "Model":
    from gfnet.model.folder import load_model  # it brings torch, so a command first checks all that it can without

    return load_model(arguments.model, arguments.device, arguments.kernels)


def model_and_test_rows(arguments: Namespace) -> tuple["Model", Corpus]:
    rows = read_data(arguments, arguments.data)
    if not len(corpus := rows.labelled()):
        raise GfnetError(f"{arguments.data} has no labelled rows")

    model, classes = read_model(arguments), count_classes(corpus.labels).keys()
    unknown = sorted(classes - set(model.classes))
    if unknown and len(unknown) == len(classes):
        raise GfnetError(f"the labels, such as {unknown[0]!r}, are not the model's, such as {model.classes[0]!r}")
    if unknown:
        log.warning("%d labels, such as %r, are new to the model and count as missed", len(unknown), unknown[0])
    if len(corpus) < len(rows):
        log.warning("%d rows have no label and are not scored", len(rows) - len(corpus))
    return model, corpus

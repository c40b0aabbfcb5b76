"""Turns a command's arguments into a corpus, a config or a model."""

import json
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gfnet.config import Config, config_from, parse_assignment, read_settings
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes
from gfnet.data.store import Store
from gfnet.errors import GfnetError
from gfnet.io.read import read_corpus
from gfnet.progress import log

if TYPE_CHECKING:
    from gfnet.model.model import Model

# Arguments that go to `read_corpus`, and arguments that go to the config, under the same names.
READING = ("text", "label", "label_separator", "encoding", "header", "sheet", "lines", "line_format", "exact_labels")
NAMED_SETTINGS = ("preset", "encoders", "seed", "device", "kernels", "optimize", "as_classes", "zero", "deepspeed")


def read_data(arguments: Namespace, source: str, **options: Any) -> Corpus:
    """Reads a corpus. A command that has a model looks first for the columns and classes that it was trained on.

    Args:
        arguments: The command's arguments, of which those in `READING` say how to read.
        source: A file, a folder, a glob, `-` or a dataset's name.
        **options: Further arguments of `read_corpus`.
    """
    for name in READING:
        options[name] = getattr(arguments, name)
    if "model" in arguments:
        options["split"] = "test"
        options.update(_options_from_model(arguments.model))
    return read_corpus(source, **options)


def _options_from_model(folder: Path) -> dict[str, Any]:
    """The arguments of `read_corpus` that a model remembers. Finding them needs no torch."""
    try:
        manifest = json.loads((folder / "gfnet.json").read_bytes())
        reading = dict(manifest["reading"])
        classes = [str(name) for name in manifest["classes"]]
    except (OSError, ValueError, KeyError, TypeError):  # loading the model will say what is wrong
        return {}
    return {"usual": reading, "classes": classes}


def read_unlabelled(arguments: Namespace, store: Store | None = None) -> Corpus | None:
    """The texts of `--unlabelled`, if it is given. `store` is as for `read_corpus`."""
    if not arguments.unlabelled:
        return None
    return read_data(arguments, arguments.unlabelled, labels=False, store=store)


def read_config(arguments: Namespace) -> Config:
    """The config that the preset, `--config`, the named options and `--set` give together."""
    named = {name: getattr(arguments, name) for name in NAMED_SETTINGS}
    if arguments.class_weights:
        named["class_weights"] = _parse_class_weights(arguments.class_weights)
    from_file = read_settings(arguments.config) if arguments.config else {}
    assignments = [parse_assignment(assignment) for assignment in arguments.set]
    return config_from(from_file, named, arguments.epochs, assignments)


def _parse_class_weights(text: str) -> str | dict[str, str]:
    """Parses `spam=3,other=0.5` as a mapping, and leaves a word such as `balanced` alone. The config checks both."""
    if "=" not in text:
        return text
    weights = {}
    for pair in text.split(","):
        name, _, weight = pair.rpartition("=")
        weights[name.strip()] = weight
    return weights


def read_model(arguments: Namespace) -> "Model":
    """Loads the command's model. This imports torch, so a command first checks all that it can without."""
    from gfnet.model.folder import load_model

    return load_model(arguments.model, arguments.device, arguments.kernels)


def model_and_test_rows(arguments: Namespace) -> tuple["Model", Corpus]:
    """The command's model and the labelled rows of its input, which must share a class."""
    all_rows = read_data(arguments, arguments.data)
    labelled = all_rows.labelled()
    if len(labelled) == 0:
        raise GfnetError(f"{arguments.data} has no labelled rows")

    model = read_model(arguments)
    classes = set(count_classes(labelled.labels))
    unknown = sorted(classes - set(model.classes))
    if unknown and len(unknown) == len(classes):
        raise GfnetError(f"the labels, such as {unknown[0]!r}, are not the model's, such as {model.classes[0]!r}")
    if unknown:
        log.warning("%d labels, such as %r, are new to the model and count as missed", len(unknown), unknown[0])
    skipped = len(all_rows) - len(labelled)
    if skipped:
        log.warning("%d rows have no label and are not scored", skipped)
    return model, labelled

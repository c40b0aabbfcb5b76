"""`gfnet predict`: writes each row's label and probability."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gfnet.cli.files import atomic_write, check_output
from gfnet.cli.inputs import read_data, read_model
from gfnet.cli.outputs import Record, rename_clashing, serialise
from gfnet.errors import GfnetError

if TYPE_CHECKING:
    from gfnet.model.model import Model

PREDICTION_KEYS = ("label", "probability", "top")
UNWRITABLE_SUFFIXES = (".xlsx", ".xls", ".parquet", ".gz")
DECIMALS = 6


def run(arguments: Namespace) -> None:
    """Classifies the input a batch at a time, and writes a record for each row as it comes."""
    output = arguments.output
    if output:
        if output.suffix.lower() in UNWRITABLE_SUFFIXES:
            raise GfnetError(f"cannot write {output}; name a .jsonl, .csv or .tsv file")
        check_output(output, arguments.data, arguments.model)

    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)
    model = read_model(arguments)
    predictions = _predict(model, corpus.texts, arguments.top_k)
    records = _with_kept_columns(predictions, corpus.kept)
    if output:
        with atomic_write(output) as file:
            file.writelines(serialise(records, output.suffix))
    else:
        sys.stdout.buffer.writelines(serialise(records, ".jsonl"))


def _predict(model: "Model", texts: Sequence[str], top_k: int | None) -> Iterator[Record]:
    for scores in model.stream_scores(texts):
        targets = model.decision.targets(scores)
        for probabilities, target in zip(model.fusion.task.probabilities(scores), targets, strict=True):
            yield _to_record(probabilities, target, model.classes, top_k)


def _with_kept_columns(predictions: Iterable[Record], kept: dict[str, list[Any]]) -> Iterator[Record]:
    columns = rename_clashing(kept, reserved=PREDICTION_KEYS)
    for row, prediction in enumerate(predictions):
        cells = {name: values[row] for name, values in columns.items()}
        yield cells | prediction


def _to_record(probabilities: np.ndarray, target: np.ndarray, classes: Sequence[str], top_k: int | None) -> Record:
    """The prediction for one text.

    Args:
        probabilities: [classes].
        target: The predicted class's index, or from a multi-label model 0 and 1 in [classes].
        classes: The classes' names.
        top_k: How many of the likeliest classes to list under `top`, if any.
    """

    def entry(index: int) -> Record:
        probability = float(probabilities[index])
        return {"label": classes[index], "probability": round(probability, DECIMALS)}

    def likeliest_first(indices: np.ndarray) -> list[int]:
        order = np.argsort(-probabilities[indices], kind="stable")
        return indices[order].tolist()

    if target.ndim == 0:
        record = entry(int(target))
    else:
        predicted = likeliest_first(np.flatnonzero(target))
        entries = [entry(index) for index in predicted]
        record = {
            "label": [each["label"] for each in entries],
            "probability": [each["probability"] for each in entries],
        }
    if top_k:
        ranking = likeliest_first(np.arange(len(classes)))
        record["top"] = [entry(index) for index in ranking[:top_k]]
    return record

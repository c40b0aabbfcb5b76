"""`gfnet predict`"""

import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from gfnet.cli.files import check_output, replacing
from gfnet.cli.inputs import read_data, read_model
from gfnet.cli.outputs import serialise
from gfnet.errors import GfnetError

if TYPE_CHECKING:
    from gfnet.model.model import Model

OWN_KEYS = ("label", "probability", "top")


def _answer(probabilities: np.ndarray, target: np.ndarray, classes: Sequence[str], top: int | None) -> dict[str, Any]:
    """For one text. Its `target` is a class number, or 0 and 1 for each class."""

    def entry(number: int) -> dict[str, Any]:
        return {"label": classes[number], "probability": round(float(probabilities[number]), 6)}

    def likeliest_first(numbers: np.ndarray) -> list[int]:
        return numbers[np.argsort(-probabilities[numbers], kind="stable")].tolist()

    if target.ndim == 0:
        answer = entry(int(target))
    else:
        entries = list(map(entry, likeliest_first(np.flatnonzero(target))))
        answer = {key: [each[key] for each in entries] for key in ("label", "probability")}
    if top:
        answer["top"] = list(map(entry, likeliest_first(np.arange(len(classes)))[:top]))
    return answer


def _answers(model: "Model", texts: Sequence[str], top: int | None) -> Iterator[dict[str, Any]]:
    for logits in model.stream_logits(texts):
        targets = model.decision.targets(model.fusion.scores(logits))
        for probabilities, target in zip(model.fusion.probabilities(logits), targets, strict=True):
            yield _answer(probabilities, target, model.classes, top)


def run(arguments: Namespace) -> None:
    if arguments.output:
        if arguments.output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
            raise GfnetError(f"cannot write {arguments.output}; name a .jsonl, .csv or .tsv file")
        check_output(arguments.output, arguments.data, arguments.model)
    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)
    kept = {f"input_{name}" if name in OWN_KEYS else name: column for name, column in corpus.kept.items()}
    answers = _answers(read_model(arguments), corpus.texts, arguments.top_k)
    records = ({name: column[row] for name, column in kept.items()} | answer for row, answer in enumerate(answers))
    with replacing(arguments.output) if arguments.output else nullcontext(sys.stdout.buffer) as output:
        output.writelines(serialise(records, arguments.output.suffix if arguments.output else ""))

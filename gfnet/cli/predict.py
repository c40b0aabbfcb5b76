"""`gfnet predict`"""

import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from gfnet.cli.inputs import check_output, read_data, read_model
from gfnet.cli.outputs import serialise
from gfnet.errors import GfnetError

OWN_KEYS = ("label", "probability", "top")


def _answer(chances: np.ndarray, classes: Sequence[str], multilabel: bool, top: int | None) -> dict[str, Any]:
    count = int((chances > 0.5).sum()) if multilabel else 1
    order = np.argsort(-chances, kind="stable")[: max(count, top or 0)]
    ranked: list[dict[str, Any]] = [{"label": classes[k], "probability": round(float(chances[k]), 6)} for k in order]
    answer = {key: [own[key] for own in ranked[:count]] for key in OWN_KEYS[:2]} if multilabel else ranked[0]
    return answer | ({"top": ranked[:top]} if top else {})


def run(arguments: Namespace) -> None:
    if arguments.output:
        if arguments.output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz"):
            raise GfnetError(f"cannot write {arguments.output}; name a .jsonl, .csv or .tsv file")
        check_output(arguments.output, arguments.data)
    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)
    kept = {f"input_{name}" if name in OWN_KEYS else name: column for name, column in corpus.kept.items()}

    model = read_model(arguments)
    records = (
        {name: column[row] for name, column in kept.items()}
        | _answer(chances, model.classes, model.fusion.multilabel, arguments.top_k)
        for row, chances in enumerate(model.probabilities(corpus.texts))
    )
    with arguments.output.open("wb") if arguments.output else nullcontext(sys.stdout.buffer) as output:
        output.writelines(serialise(records, arguments.output.suffix if arguments.output else ""))

"""`gfnet evaluate`"""

import json
from argparse import Namespace

from gfnet.cli.inputs import read_data
from gfnet.errors import GfnetError
from gfnet.progress import log


def run(arguments: Namespace) -> None:
    rows = read_data(arguments, arguments.data, split="test")
    corpus = rows.labelled()
    if not len(corpus):
        raise GfnetError(f"{arguments.data} has no labelled rows")

    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import class_table, view_table
    from gfnet.model.folder import load_model

    model = load_model(arguments.model)
    unknown = sorted(set(corpus.given_labels) - set(model.classes))
    if len(unknown) == len(set(corpus.given_labels)):
        raise GfnetError(f"the labels, such as {unknown[0]!r}, are not the model's, such as {model.classes[0]!r}")
    if unknown:
        log.warning("%d labels, such as %r, are new to the model and count as missed", len(unknown), unknown[0])
    if len(corpus) < len(rows):
        log.warning("%d rows have no label and are not scored", len(rows) - len(corpus))

    logits = model.logits(corpus.texts, cached=model.config.cache and not model.config.tune)
    scores = score_model(model, logits, corpus.given_labels)
    print(json.dumps(scores, indent=2) if arguments.json else f"{view_table(scores)}\n\n{class_table(scores)}")

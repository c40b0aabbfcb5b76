"""`gfnet evaluate`: scores a model on labelled rows."""

import json
from argparse import Namespace

from gfnet.cli.inputs import model_and_test_rows


def run(arguments: Namespace) -> None:
    """Prints the scores of each view and each class, and how many of the rows training saw."""
    model, corpus = model_and_test_rows(arguments)

    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import class_table, percent, view_table

    logits = model.stream_logits(corpus.texts, cached=model.caches)
    scores = score_model(model, logits, corpus.given_labels)
    seen = model.record.seen.among(corpus.texts)
    if arguments.json:
        print(json.dumps(scores | seen, indent=2))
        return

    print(view_table(scores), end="\n\n")
    print(class_table(scores), end="\n\n")
    print(f"Average precision, as a mean over the classes, is {percent(scores['average_precision'])}.")
    print(f"{seen['seen_in_training']:,} of these {len(corpus):,} rows were seen in training.")
    unlabelled = seen["seen_unlabelled"]
    if unlabelled:
        print(f"{unlabelled:,} more were in the graph without their labels, which is the transductive setting.")

"""`gfnet evaluate`"""

import json
from argparse import Namespace

from gfnet.cli.inputs import model_and_test_rows


def run(arguments: Namespace) -> None:
    model, corpus = model_and_test_rows(arguments)

    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import class_table, view_table

    seen = model.record.seen.among(corpus.texts)
    scores = score_model(model, model.stream_logits(corpus.texts, cached=model.caches), corpus.given_labels) | seen
    if arguments.json:
        print(json.dumps(scores, indent=2))
        return
    print(f"{view_table(scores)}\n\n{class_table(scores)}\n")
    print(f"Average precision, as a mean over the classes, is {100 * scores['average_precision']:.1f}.")
    print(f"{seen['seen_in_training']:,} of these {len(corpus):,} rows were seen in training.")
    if unlabelled := seen["seen_unlabelled"]:
        print(f"{unlabelled:,} more were in the graph without their labels, which is the transductive setting.")

"""`gfnet compare`: scores baselines, each view, the fusion and ablations on the same test rows."""

import json
from argparse import Namespace
from functools import partial
from typing import Any

from gfnet.cli.inputs import read_config, read_data, read_unlabelled
from gfnet.comparison.ablations import GRAPH_VIEWS, ablations
from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import Seen
from gfnet.data.labels import count_classes, to_targets
from gfnet.data.language import localise
from gfnet.data.split import hold_out, make_split
from gfnet.errors import GfnetError

TEST_SHARE = 0.2


def run(arguments: Namespace) -> None:
    """Fits every model of the comparison for each seed. The main rank prints the table."""
    config = read_config(arguments)
    corpus, test = _read_train_and_test(arguments, config.seed)
    unlabelled = read_unlabelled(arguments)
    split_for_seed = partial(make_split, corpus, config.held_out, unlabelled=unlabelled, as_classes=config.as_classes)
    config = localise(config, corpus.texts)
    ablations(config, arguments.ablations)  # a misspelt name fails before torch loads

    from gfnet.cli.tables import comparison_table
    from gfnet.comparison.candidates import NO_GRAPHS, ablated_models, baselines, views_and_fusions
    from gfnet.comparison.table import compare
    from gfnet.encoders.stack import EncoderStack
    from gfnet.hardware.kernels import choose_kernels
    from gfnet.training.process_group import join_ranks
    from gfnet.views.registry import usable_views

    classes = sorted(count_classes(corpus.labels))
    targets = to_targets((corpus + unlabelled).labels if unlabelled else corpus.labels, classes)
    config = config.model_copy(update={"views": usable_views(config.views, classes, targets)})
    EncoderStack.load(arguments.against, config)  # a misspelt name fails now, not after the first model
    seeds = list(range(config.seed, config.seed + arguments.seeds))
    with join_ranks(config) as ranks:
        kernels = choose_kernels(config.kernels, ranks)  # once for all models
        config = config.model_copy(update={"kernels": kernels})
        candidates = {}
        if arguments.baselines or arguments.against:
            candidates.update(baselines(config, arguments.against, ranks.device))
        candidates.update(views_and_fusions(config))
        candidates.update(ablated_models(config, arguments.ablations))
        scores = compare(candidates, split_for_seed, test, seeds, ranks)

    if ranks.rank != 0:
        return
    if arguments.json:
        result = {"test_rows": len(test), "seeds": seeds, "models": scores}
        print(json.dumps(result, indent=2))
        return
    seen = _count_seen(test, corpus, unlabelled)
    print(f"Means over {len(seeds)} seeds on {len(test):,} test rows, {seen:,} of whose texts training saw:\n")
    print(comparison_table(scores))
    if any(view in GRAPH_VIEWS for view in config.views):
        print()
        print(_verdict(scores[NO_GRAPHS]))


def _read_train_and_test(arguments: Namespace, seed: int) -> tuple[Corpus, Corpus]:
    """The training rows and the test rows. If either is multi-label, both are."""
    train = read_data(arguments, arguments.data)
    if arguments.test:
        classes = count_classes(train.labels)
        test = read_data(arguments, arguments.test, split="test", classes=classes).labelled()
    else:
        train, test = hold_out(train, TEST_SHARE, seed)
    shared_classes = count_classes(test.labels) & count_classes(train.labels)
    if not shared_classes:
        raise GfnetError("no test row has a label that a training row has")
    if train.multilabel or test.multilabel:
        return train.as_multilabel(), test.as_multilabel()
    return train, test


def _count_seen(test: Corpus, train: Corpus, unlabelled: Corpus | None) -> int:
    """How many test texts training read, with or without a label."""
    if unlabelled:
        train = train + unlabelled
    counts = Seen.of(train).among(test.texts)
    return sum(counts.values())


def _verdict(without_graphs: dict[str, Any]) -> str:
    """Says whether the fusion beats the one without graph views, given the latter's scores."""
    gain = without_graphs["fusion_gain"]
    low, high = without_graphs["fusion_gain_interval"]
    if low > 0:
        answer = "Yes"
    elif high < 0:
        answer = "No, they hurt"
    else:
        answer = "These test rows cannot tell"
    interval = f"{100 * low:+.1f} to {100 * high:+.1f}"
    return f"Did the graphs help? {answer}: {100 * gain:+.1f} points (95% interval {interval})."

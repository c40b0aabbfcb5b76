"""`gfnet compare`"""

import json
from argparse import Namespace
from functools import partial
from typing import Any

from gfnet.cli.inputs import read_config, read_data
from gfnet.comparison.ablations import GRAPH_VIEWS, ablations
from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import Seen
from gfnet.data.labels import count_classes
from gfnet.data.language import localise
from gfnet.data.split import hold_out, make_split
from gfnet.errors import GfnetError

TEST_SHARE = 0.2


def _verdict(row: dict[str, Any]) -> str:
    low, high = (100 * end for end in row["fusion_gain_interval"])
    answer = "Yes" if low > 0 else "No, they hurt" if high < 0 else "These test rows cannot tell"
    gain = f"{100 * row['fusion_gain']:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
    return f"Did the graphs help? {answer}: {gain}."


def _train_and_test(arguments: Namespace, seed: int) -> tuple[Corpus, Corpus]:
    corpus = read_data(arguments, arguments.data)
    if arguments.test:
        test = read_data(arguments, arguments.test, split="test", classes=count_classes(corpus.labels)).labelled()
    else:
        corpus, test = hold_out(corpus, TEST_SHARE, seed)
    if not count_classes(test.labels) & count_classes(corpus.labels):
        raise GfnetError("no test row has a label that a training row has")
    return (corpus.as_multilabel(), test.as_multilabel()) if corpus.multilabel or test.multilabel else (corpus, test)


def run(arguments: Namespace) -> None:
    config = read_config(arguments)
    corpus, test = _train_and_test(arguments, config.seed)
    unlabelled = read_data(arguments, arguments.unlabelled, labels=False) if arguments.unlabelled else None
    splitter = partial(make_split, corpus, config.held_out, unlabelled=unlabelled, as_classes=config.as_classes)
    config = localise(config, corpus.texts)
    ablations(config, arguments.ablations)  # a misspelt name fails before torch loads

    from gfnet.cli.tables import comparison_table
    from gfnet.comparison.table import NO_GRAPHS, Row, baselines, compare, own_rows
    from gfnet.encoders.stack import EncoderStack
    from gfnet.hardware.kernels import choose_kernels
    from gfnet.training.process_group import join_ranks

    EncoderStack.load(arguments.against, config)  # a misspelt name fails now, not after the first model
    seeds = list(range(config.seed, config.seed + arguments.seeds))
    with join_ranks(config) as ranks:
        config = config.model_copy(update={"kernels": choose_kernels(config.kernels, ranks)})  # once for all models
        rows = baselines(config, arguments.against) if arguments.baselines or arguments.against else {}
        rows |= own_rows(config)
        rows |= {name: Row.of(each) for name, each in ablations(config, arguments.ablations).items()}
        table = compare(rows, splitter, test, seeds, ranks)
    if ranks.rank != 0:
        return
    if arguments.json:
        print(json.dumps({"test_rows": len(test), "seeds": seeds, "models": table}, indent=2))
        return
    seen = sum(Seen.of(corpus + unlabelled if unlabelled else corpus).among(test.texts).values())
    print(f"Means over {len(seeds)} seeds on {len(test):,} test rows, {seen:,} of whose texts training saw:\n")
    print(comparison_table(table))
    if set(GRAPH_VIEWS) & set(config.views):
        print(f"\n{_verdict(table[NO_GRAPHS])}")

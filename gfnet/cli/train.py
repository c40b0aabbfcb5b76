"""`gfnet train`"""

import os
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gfnet.cli.inputs import read_config, read_data
from gfnet.config import Config
from gfnet.data.labels import count_classes, to_labels
from gfnet.data.split import Split, make_split
from gfnet.errors import GfnetError
from gfnet.launch import launched
from gfnet.locks import claimed_for_a_run
from gfnet.progress import log

if TYPE_CHECKING:
    from gfnet.training.rows import Source
    from gfnet.training.stages import Fitted


def claim_out(arguments: Namespace) -> AbstractContextManager[None]:
    """Keeps other runs out of the folder. The first rank does that for all."""
    return nullcontext() if launched() and os.environ["RANK"] != "0" else claimed_for_a_run(arguments.out)


def check_out(arguments: Namespace) -> bool:
    """Refuses a folder whose contents the run would destroy unasked. Tells whether it may replace a model there."""
    from gfnet.model.folder import check_destination
    from gfnet.training.checkpoints import has_checkpoint

    is_under_way = has_checkpoint(arguments.out)
    if is_under_way and not (arguments.resume or arguments.overwrite):
        raise GfnetError(f"{arguments.out} holds a checkpoint; pass --resume to go on, or --overwrite to start again")
    overwrite = arguments.overwrite or is_under_way  # a run that started beside a model was told to replace it
    check_destination(arguments.out, overwrite)
    return overwrite


def train_and_save(arguments: Namespace, config: Config, source: "Source", reading: dict[str, Any]) -> "Fitted | None":
    """The first rank saves the model, prints its held-out scores and returns it."""
    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import shortcomings, view_table
    from gfnet.model.folder import save_model
    from gfnet.training.checkpoints import remove_checkpoints
    from gfnet.training.process_group import join_ranks
    from gfnet.training.stages import fit

    overwrite = check_out(arguments)
    with join_ranks(config) as ranks:
        if (arguments.zero or config.deepspeed) and not ranks.distributed:
            log.warning("--zero and --deepspeed have no effect in a single process; use the deepspeed launcher")
        fitted = fit(config, source, ranks, arguments.out, arguments.resume)

        def save() -> None:
            save_model(replace(fitted.model, reading=reading), arguments.out, overwrite=overwrite)
            remove_checkpoints(arguments.out)

        ranks.on_main_rank(save)  # the others stay, since a launcher ends all ranks if one leaves badly
    if ranks.rank != 0:
        return None
    log.info("saved the model in %s", arguments.out)
    truth = to_labels(fitted.held_out_targets, fitted.model.classes)
    scores = score_model(fitted.model, fitted.held_out_logits, truth)
    print(f"Scores on {len(truth):,} held-out documents, which also chose the epochs, the fusion and the decision:\n")
    print(f"{view_table(scores)}\n\n{shortcomings(scores, truth, fitted.model.classes)}")
    return fitted


def run(arguments: Namespace) -> None:
    config, reading = read_config(arguments), dict[str, Any]()

    def read() -> Split:
        corpus = read_data(arguments, arguments.data)
        reading.update(corpus.reading)
        classes = count_classes(corpus.labels)
        valid = read_data(arguments, arguments.valid, split="validation", classes=classes) if arguments.valid else None
        unlabelled = read_data(arguments, arguments.unlabelled, labels=False) if arguments.unlabelled else None
        return make_split(corpus, config.held_out, config.seed, valid, unlabelled, as_classes=config.as_classes)

    # One process reads now, to refuse a bad file before torch loads, and keeps no reference to the texts.
    with claim_out(arguments):
        train_and_save(arguments, config, read if launched() else [read()].pop, reading)

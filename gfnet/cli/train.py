"""`gfnet train`: fits a model, saves it and prints its held-out scores."""

import os
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gfnet.cli.inputs import read_config, read_data, read_unlabelled
from gfnet.config import Config
from gfnet.data.labels import count_classes, to_labels
from gfnet.data.split import SharedReading, Split, make_split
from gfnet.data.store import Store, nearest_existing
from gfnet.errors import GfnetError
from gfnet.launch import launched
from gfnet.locks import claimed_for_a_run
from gfnet.progress import log

if TYPE_CHECKING:
    from gfnet.training.fit import Fitted
    from gfnet.training.rows import Source


def run(arguments: Namespace) -> None:
    """Trains on `DATA` and saves the model in `--out`."""
    config = read_config(arguments)
    reading: dict[str, Any] = {}  # filled once the corpus is read, and under a launcher only on the main rank

    def read(store: Store) -> Callable[[], Split]:
        corpus = read_data(arguments, arguments.data, store=store)
        reading.update(corpus.reading)
        valid = None
        if arguments.valid:
            classes = count_classes(corpus.labels)
            valid = read_data(arguments, arguments.valid, split="validation", classes=classes, store=store)
        unlabelled = read_unlabelled(arguments, store)
        return lambda: make_split(corpus, config.held_out, config.seed, valid, unlabelled, as_classes=config.as_classes)

    with lock_output_folder(arguments):
        source: Source = SharedReading(read)
        if not launched():  # a single process reads now, to refuse a bad file before torch loads
            store = Store(folder=nearest_existing(arguments.out))
            source = _hand_over_once(read(store)())
        train_and_save(arguments, config, source, reading)


def _hand_over_once(split: Split) -> Callable[[], Split]:
    """A function that returns the split and forgets it, so that training can free the texts."""
    holder = [split]
    return holder.pop


def lock_output_folder(arguments: Namespace) -> AbstractContextManager[None]:
    """Keeps other runs out of `--out`. The main rank holds the lock for all."""
    if launched() and os.environ["RANK"] != "0":
        return nullcontext()
    return claimed_for_a_run(arguments.out)


def check_output_folder(arguments: Namespace) -> bool:
    """Refuses an `--out` whose contents the run would destroy unasked. Returns whether it may replace a model there."""
    from gfnet.model.folder import check_destination
    from gfnet.training.checkpoints import has_checkpoint

    is_under_way = has_checkpoint(arguments.out)
    if is_under_way and not (arguments.resume or arguments.overwrite):
        raise GfnetError(f"{arguments.out} holds a checkpoint; pass --resume to go on, or --overwrite to start again")
    overwrite = arguments.overwrite or is_under_way  # a run that started beside a model was told to replace it
    check_destination(arguments.out, overwrite)
    return overwrite


def train_and_save(arguments: Namespace, config: Config, source: "Source", reading: dict[str, Any]) -> "Fitted | None":
    """Fits a model on every rank. The main rank saves it in `--out` and prints its held-out scores.

    Args:
        arguments: The command's arguments.
        config: The settings to train with.
        source: The split, or a function that reads it.
        reading: The corpus's `reading`, for the model to remember. It may be filled as late as when `source` is called.

    Returns:
        The result of training on the main rank, and None on any other.
    """
    from gfnet.model.folder import save_model
    from gfnet.training.checkpoints import remove_checkpoints
    from gfnet.training.fit import fit
    from gfnet.training.process_group import join_ranks
    from gfnet.training.resuming import with_saved_defaults

    overwrite = check_output_folder(arguments)
    if arguments.resume:
        config = with_saved_defaults(config, arguments.out)
    with join_ranks(config) as ranks:
        if (arguments.zero or config.deepspeed) and not ranks.distributed:
            log.warning("--zero and --deepspeed have no effect in a single process; use the deepspeed launcher")
        fitted = fit(config, source, ranks, arguments.out, arguments.resume)

        def save() -> None:
            model = replace(fitted.model, reading=reading)
            save_model(model, arguments.out, overwrite=overwrite)
            remove_checkpoints(arguments.out)

        ranks.on_main_rank(save)  # the others stay, since a launcher ends all ranks if one leaves badly
    if ranks.rank != 0:
        return None
    log.info("saved the model in %s", arguments.out)
    _print_held_out_scores(fitted)
    return fitted


def _print_held_out_scores(fitted: "Fitted") -> None:
    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import shortcomings, view_table

    truth = to_labels(fitted.held_out_targets, fitted.model.classes)
    scores = score_model(fitted.model, fitted.held_out_logits, truth)
    print(f"Scores on {len(truth):,} held-out documents, which also chose the epochs, the fusion and the decision:\n")
    print(view_table(scores), end="\n\n")
    print(shortcomings(scores, truth, fitted.model.classes))

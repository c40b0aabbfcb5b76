"""`gfnet train`"""

from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gfnet.cli.inputs import read_config, read_data
from gfnet.config import Config
from gfnet.corpus.labels import to_labels
from gfnet.corpus.split import Split, make_split
from gfnet.errors import GfnetError
from gfnet.launch import launched
from gfnet.progress import log

if TYPE_CHECKING:
    from gfnet.training.rows import Source
    from gfnet.training.stages import Fitted


def train_and_save(arguments: Namespace, config: Config, source: "Source", reading: dict[str, Any]) -> "Fitted | None":
    """The first rank saves the model, prints its held-out scores and returns it."""
    from gfnet.analysis.metrics import score_model
    from gfnet.cli.tables import view_table
    from gfnet.model.folder import check_destination, save_model
    from gfnet.training.checkpoints import has_checkpoint, remove_checkpoints
    from gfnet.training.process_group import join_ranks
    from gfnet.training.stages import fit

    check_destination(arguments.out, arguments.overwrite)
    if has_checkpoint(arguments.out) and not (arguments.resume or arguments.overwrite):
        raise GfnetError(f"{arguments.out} holds a checkpoint; pass --resume to go on, or --overwrite to start again")
    with join_ranks(config) as ranks:
        if (arguments.zero or config.deepspeed) and not ranks.distributed:
            log.warning("--zero and --deepspeed have no effect in a single process; use the deepspeed launcher")
        fitted = fit(config, source, ranks, arguments.out, arguments.resume)
    if ranks.rank != 0:
        return None
    save_model(replace(fitted.model, reading=reading), arguments.out, overwrite=arguments.overwrite)
    remove_checkpoints(arguments.out)
    log.info("saved the model in %s", arguments.out)
    truth = to_labels(fitted.held_out_targets, fitted.model.classes)
    print(f"Scores on {len(truth):,} held-out documents, which also chose the epochs and the fusion weights:\n")
    print(view_table(score_model(fitted.model, fitted.held_out_logits, truth)))
    return fitted


def run(arguments: Namespace) -> None:
    config, reading = read_config(arguments), dict[str, Any]()

    def read() -> Split:
        corpus = read_data(arguments, arguments.data)
        reading.update(corpus.reading)
        valid = read_data(arguments, arguments.valid, split="validation") if arguments.valid else None
        unlabelled = read_data(arguments, arguments.unlabelled, labels=False) if arguments.unlabelled else None
        return make_split(corpus, config.held_out, config.seed, valid, unlabelled)

    # One process reads now, to refuse a bad file before torch loads, and keeps no reference to the texts.
    train_and_save(arguments, config, read if launched() else [read()].pop, reading)

"""Lets each rank train views of its own, where they are too small to gain from sharing their steps.

The ranks do not communicate while they train. A file in their scratch folder tells all to save and stop.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import distributed, nn

from gfnet.data.store import Store
from gfnet.distributed import Ranks
from gfnet.errors import GfnetError, Stopped
from gfnet.training.batches import split_evenly
from gfnet.training.estimate import epoch_flops
from gfnet.training.loop import noting_sigterm
from gfnet.views.training_set import TrainingSet

STOP_FILE = "stop"
SECONDS_BETWEEN_LOOKS = 0.02  # of a rank that waits for the others

Result = TypeVar("Result")


class _SharedEvent(threading.Event):
    """An event that counts as set on all ranks once one has set it, by making the file."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file

    def set(self) -> None:
        super().set()
        with suppress(OSError):  # on a full disk, the others learn of it when their own work is done
            self.file.touch()

    def is_set(self) -> bool:
        return super().is_set() or self.file.exists()


def deal_views(names: Sequence[str], data: TrainingSet) -> dict[str, int]:
    """The rank that trains each view, such that the ranks have about equal work."""
    words = int(data.documents.words.lengths[data.labelled].sum())
    costs = np.array([epoch_flops(name, words, len(data.labelled)) for name in names])
    rank_of: dict[str, int] = {}
    for rank, group in enumerate(split_evenly(costs, data.ranks.size)):
        rank_of |= {names[number]: rank for number in group}
    return {name: rank_of[name] for name in names}


def work_side_by_side(work: Callable[[threading.Event], Result], store: Store, saves_to: Path | None) -> list[Result]:
    """Each rank does its own work, and gets the results of all. Every rank calls this.

    Args:
        work: must not communicate. It is given an event, and should raise `Stopped` soon after that is set.
        store: the ranks' shared one.
        saves_to: the folder of the checkpoints, for the message of `Stopped`.

    Raises:
        GfnetError: on all ranks, if one met a fault that the user can mend.
        Stopped: on all ranks, if one got SIGTERM.
    """
    assert store.folder is not None
    result = None
    fault = None
    with noting_sigterm(_SharedEvent(store.folder / STOP_FILE)) as stop:
        try:
            result = work(stop)
        except Stopped:
            stop.set()
        except (GfnetError, OSError) as error:
            fault = str(error)
            stop.set()
        _wait_for_all(store.ranks)
        results, faults, stops = zip(*store.ranks.all_gather((result, fault, stop.is_set())), strict=True)
    if any(faults):
        raise GfnetError(next(filter(None, faults)))
    if any(stops):
        raise Stopped(saves_to)
    return list(results)


@torch.no_grad()
def share_weights(module: nn.Module, trained: nn.Module | None, ranks: Ranks) -> None:
    """Gives every rank's module the weights of its `trained` twin, which exactly one rank has."""
    for name, weight in module.named_parameters():
        if trained is None:
            weight.zero_()
        else:
            weight.copy_(trained.get_parameter(name))
        ranks.all_reduce(weight.detach())


def _wait_for_all(ranks: Ranks) -> None:
    """Waits in Python, since inside a collective no signal handler runs."""
    if ranks.roll_call is not None:
        ranks.barrier()
        return
    arrival = distributed.all_reduce(torch.zeros(1), async_op=True)
    assert arrival is not None
    while not arrival.is_completed():
        time.sleep(SECONDS_BETWEEN_LOOKS)
    arrival.wait()  # raises if a rank is lost

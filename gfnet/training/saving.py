"""Decides when a training job writes a checkpoint, at the same step on every rank."""

import threading
import time
from typing import NamedTuple

import torch

from gfnet.distributed import Ranks

# An agreement makes the host wait for a GPU, so GPU ranks agree only about this often.
SECONDS_BETWEEN_AGREEMENTS = 1.0
MOST_STEPS_BETWEEN_AGREEMENTS = 50


class Verdict(NamedTuple):
    must_stop: bool = False  # some rank was asked to
    is_due: bool = False  # some rank's last checkpoint is too old


class SaveClock:
    """All ranks call its methods together.

    Args:
        ranks: of the job.
        seconds: between checkpoints.
        stop: is set when this rank is asked to stop.
    """

    def __init__(self, ranks: Ranks, seconds: float, stop: threading.Event) -> None:
        self.ranks = ranks
        self.seconds = seconds
        self.stop = stop
        self._saved_at = self._agreed_at = time.monotonic()
        self._steps = 0  # since the last agreement
        self._steps_to_wait = 1
        self._seconds_per_step = SECONDS_BETWEEN_AGREEMENTS  # until some have been timed

    def note_saved(self) -> None:
        self._saved_at = time.monotonic()

    def after_step(self, ends_epoch: bool) -> Verdict:
        """Whether to save now. Several GPU ranks may learn of a reason some steps late, but within its epoch."""
        own = Verdict(self.stop.is_set(), time.monotonic() - self._saved_at > self.seconds)
        if self.ranks.size == 1:
            return own
        self._steps += 1
        if self._steps < self._steps_to_wait and not ends_epoch:
            return Verdict()
        return self._agree(own)

    def _agree(self, own: Verdict) -> Verdict:
        """Also settles when to agree next, by the slowest rank's pace."""
        offered = torch.tensor([*own, self._seconds_per_step], device=self.ranks.device)
        must_stop, is_due, slowest = self.ranks.all_reduce_max(offered).tolist()
        if self.ranks.device.type != "cpu":
            steps = SECONDS_BETWEEN_AGREEMENTS / max(slowest, 1e-9)
            self._steps_to_wait = min(int(steps), MOST_STEPS_BETWEEN_AGREEMENTS)

        now = time.monotonic()
        self._seconds_per_step = (now - self._agreed_at) / self._steps
        self._agreed_at = now
        self._steps = 0
        return Verdict(must_stop > 0, is_due > 0)

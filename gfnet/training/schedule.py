"""How far a training job has come, and what follows from that: its learning rate, and the epoch to keep."""

import math
from dataclasses import dataclass, field

from gfnet.config import Schedule

# Small gradients vanish in fp16 unless the loss is multiplied. A step that overflows is repeated at half the scale.
FIRST_LOSS_SCALE = 2.0**16


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    """The learning rate of a step, counted from 1 up to `steps`, over its peak."""
    warmup_steps = schedule.warmup * steps
    if step < warmup_steps:
        return step / warmup_steps
    if not schedule.decay:
        return 1.0
    return (steps + 1 - step) / (steps + 1 - warmup_steps)


def within_chance(accuracy: float, best: float, rows: int) -> bool:
    """Whether an accuracy on that many rows is at most one standard error below the best."""
    return accuracy >= best - math.sqrt(best * (1 - best) / rows)


@dataclass
class Position:
    """A checkpoint stores these fields, so a new one needs a default."""

    step: int = 0  # those done, over all epochs
    losses: list[float] = field(default_factory=list)  # of this epoch
    best: list[float] = field(default_factory=lambda: [math.inf, math.inf])  # minus the accuracy, and the loss
    best_epoch: int = 0
    loss_scale: float = FIRST_LOSS_SCALE  # used only in fp16

    def judge_by_loss(self, epoch: int, loss: float) -> bool:
        """Whether this epoch becomes the one to keep, by its held-out loss."""
        return self._judge(epoch, [0.0, loss], is_close=False)

    def judge_by_accuracy(self, epoch: int, accuracy: float, loss: float, rows: int, settles: bool) -> bool:
        """Whether this epoch becomes the one to keep, by its accuracy on that many held-out rows.

        If the rate falls, the weights settle, so a later epoch gives way only to a clearly better one.
        """
        best_accuracy = max(accuracy, -self.best[0])
        return self._judge(epoch, [-accuracy, loss], is_close=settles and within_chance(accuracy, best_accuracy, rows))

    def _judge(self, epoch: int, standing: list[float], is_close: bool) -> bool:
        is_kept = standing < self.best or is_close
        self.best = min(self.best, standing)
        if is_kept:
            self.best_epoch = epoch
        return is_kept

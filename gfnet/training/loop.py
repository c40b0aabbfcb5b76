"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from gfnet.config import Config, Schedule
from gfnet.errors import GfnetError, Stopped
from gfnet.progress import log, progress
from gfnet.training.batches import Planner, Step
from gfnet.training.checkpoints import Checkpoints, Tensors
from gfnet.training.engine import make_engine
from gfnet.training.journal import Journal, memory_mb
from gfnet.training.learner import Learner

# Small gradients vanish in fp16 unless the loss is multiplied. A step that overflows is repeated at half the scale.
FIRST_LOSS_SCALE = 2.0**16
STEPS_TO_DOUBLE_THE_SCALE = 500


class Job(NamedTuple):
    name: str
    learner: Learner
    planner: Planner
    epochs: int  # the schedule is cut off after these
    validate: Callable[[], tuple[float, float]] | None  # gives the held-out accuracy and loss
    held: int = 0  # the rows that it scores


@dataclass
class Position:
    step: int = 0  # those done, over all epochs
    losses: list[float] = field(default_factory=list)  # of this epoch
    best: list[float] = field(default_factory=lambda: [math.inf, math.inf])
    best_epoch: int = 0
    loss_scale: float = FIRST_LOSS_SCALE  # used only in fp16


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    """The learning rate of a step, counted from 1, over its peak."""
    rising = schedule.warmup * steps
    if step < rising:
        return step / rising
    return (steps + 1 - step) / (steps + 1 - rising) if schedule.decay else 1.0


def within_chance(accuracy: float, best: float, rows: int) -> bool:
    """Whether it is at most one standard error below the best."""
    return accuracy >= best - math.sqrt(best * (1 - best) / rows)


@contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    signalled = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield signalled
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: signalled.set())
    try:
        yield signalled
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{prefix}/"): x for name, x in tensors.items() if name.startswith(f"{prefix}/")}


class _Loop:
    def __init__(self, job: Job, config: Config, checkpoints: Checkpoints, journal: Journal) -> None:
        self.job, self.checkpoints, self.note, self.planner = job, checkpoints, journal.note, job.planner
        self.schedule, data = job.planner.schedule, job.planner.data
        self.ranks, self.bank, self.holding = data.ranks, data.bank, data.holding
        self.interval, self.saved_at = 60 * config.checkpoint_minutes, time.monotonic()
        self.position, self.best_weights = Position(), Tensors()  # only the first rank keeps the best weights
        self.scales_loss = any(self.ranks.all_gather(job.learner.tunes_in_fp16))  # their cards may differ
        if saved := checkpoints.under_way(job.name):
            job.learner.set_weights(_under("weights", saved[1]))
        self.engine = make_engine(job.learner, self.schedule, self.ranks, config)
        self.ranks.seed(self.planner.seed + self.ranks.rank)
        if saved:
            self._restore(Position(**saved[0]), saved[1])

    def run(self, signalled: threading.Event) -> int:
        position, each = self.position, self.planner.steps_per_epoch
        with progress("training", self.job.epochs * each, "step", position.step) as bar:
            for epoch in range(position.step // each + 1, self.job.epochs + 1):
                self.engine.module.train()
                for step in self.planner.steps(epoch, position.step % each):
                    stop, due = self._step(step, signalled)
                    bar.set_postfix(
                        loss=f"{sum(position.losses[-20:]) / len(position.losses[-20:]):.3f}", refresh=False
                    )
                    bar.update()
                    if (stop or due) and position.step % each:
                        self._save(stop)
                if not self._validate(epoch) or epoch == self.job.epochs:
                    break
                self._save(stop)
        self.engine.close()
        if self.job.validate is not None:
            log.info("keeping epoch %d", position.best_epoch)
            self.job.learner.set_weights(self.best_weights)
            for parameter in self.job.learner.trained.values():
                self.ranks.broadcast(parameter.detach())
        return position.best_epoch

    def _accumulate(self, step: Step) -> Tensor:
        """Leaves the gradient of the step's mean loss in the engine, and its vectors in the bank."""
        total, fresh = self.bank.new_zeros(()), self.bank.new_zeros(len(step.rows), self.bank.size(1))
        for places, batch in step.batches:
            loss, vectors = self.engine.module(batch)
            loss = loss * (bool(len(places)) / len(step.rows))
            self.engine.backward(loss)
            total += loss.detach()
            fresh[places] = vectors[: len(places)]
        if self.planner.tokens:
            own = self.holding.place[step.rows]  # another rank may have had this one's part
            self.planner.data.deposit(own[own >= 0], self.ranks.all_reduce(fresh)[own >= 0])
        return total

    def _step(self, step: Step, signalled: threading.Event) -> tuple[bool, bool]:
        """Tells whether any rank was asked to stop, and whether a checkpoint is due."""
        position, start = self.position, time.monotonic()
        position.step += 1
        if self.scales_loss and position.step % STEPS_TO_DOUBLE_THE_SCALE == 0:
            position.loss_scale *= 2
        loss, stop, due = self._attempt(step, signalled)
        while self.engine.overflowed:
            if not self.scales_loss or position.loss_scale <= 1:
                raise self._diverged("the gradient is not finite")
            position.loss_scale /= 2
            loss, stop, due = self._attempt(step, signalled)

        position.losses.append(loss)
        rate, memory = step.tokens / max(time.monotonic() - start, 1e-9), memory_mb(self.ranks.device)
        metrics = {"loss": loss, "tokens_per_second": round(rate), "memory_mb": round(memory)}
        if self.scales_loss:
            metrics["loss_scale"] = position.loss_scale
        self.note(self.job.name, position.step, **metrics)
        return stop, due

    def _attempt(self, step: Step, signalled: threading.Event) -> tuple[float, bool, bool]:
        """Updates the weights, unless the gradient overflows. Gives the loss, and the answers of `_step`."""
        if self.scales_loss:
            self.engine.scale_loss(self.position.loss_scale)
        own_loss = self._accumulate(step)
        flags = own_loss.new_tensor([signalled.is_set(), time.monotonic() - self.saved_at > self.interval])
        loss, stop, due = self.ranks.all_reduce(torch.cat([own_loss[None], flags])).tolist()
        if not math.isfinite(loss):
            raise self._diverged(f"the loss became {loss}")
        steps = self.schedule.epochs * self.planner.steps_per_epoch
        self.engine.step(rate_factor(self.schedule, self.position.step, steps))
        return loss, bool(stop), bool(due)

    def _diverged(self, symptom: str) -> GfnetError:
        advice = "lower the learning rate" + (", or set precision=fp32" if self.scales_loss else "")
        return GfnetError(f"{symptom} at step {self.position.step} of {self.job.name}; {advice}")

    def _validate(self, epoch: int) -> bool:
        """Whether to go on. Tuning goes by accuracy, since its loss is uncalibrated.

        While its rate falls the weights settle, so a later epoch gives way only to a clearly better one.
        """
        position, mean = self.position, sum(self.position.losses) / len(self.position.losses)
        position.losses = []
        if self.job.validate is None:
            position.best_epoch = epoch
            self.note(self.job.name, position.step, epoch=epoch, training_loss=mean)
            return True
        with self.engine.gathered_weights():
            accuracy, loss = self.job.validate()
            if not math.isfinite(loss):
                raise GfnetError(f"the held-out loss became {loss} in epoch {epoch}; lower the learning rate")
            standing = [-accuracy if self.planner.tokens else 0.0, loss]
            better, position.best = standing < position.best, min(position.best, standing)
            settles = bool(self.planner.tokens) and self.schedule.decay
            if better or (settles and within_chance(accuracy, -position.best[0], self.job.held)):
                position.best_epoch = epoch
                self.best_weights = self.job.learner.weights() if self.ranks.rank == 0 else {}
        log.info("epoch %d: loss %.3f, held-out accuracy %.1f%%", epoch, mean, 100 * accuracy)
        self.note(
            self.job.name,
            position.step,
            epoch=epoch,
            training_loss=mean,
            held_out_accuracy=accuracy,
            held_out_loss=loss,
        )
        return epoch - position.best_epoch < self.schedule.patience

    def _banks(self) -> dict[int, Tensor]:
        """Those of this rank's parts, if tuning changes them."""
        pages = self.holding.pages if self.planner.tokens else {}
        return {part: self.bank[own[0].start : own[-1].stop] for part, own in pages.items()}

    def _save(self, stop: bool) -> None:
        if self.checkpoints.folder is not None:
            state = self.engine.state() | _prefixed("best", self.best_weights)
            for rank, generators in enumerate(self.ranks.all_gather(self.ranks.random_state())):
                state |= _prefixed(f"random/{self.ranks.size}/{rank}", generators)
            banks = {part: bank.cpu() for part, bank in self._banks().items() if self.holding.owns}
            self.checkpoints.save(self.job.name, asdict(self.position), state, banks)
        self.saved_at = time.monotonic()
        if stop:
            raise Stopped(self.checkpoints.folder)

    def _restore(self, position: Position, state: Tensors) -> None:
        """An optimiser makes its state at its first step, so it takes one at a rate of zero."""
        self.position = position
        if self.ranks.rank == 0:  # as copies, for NFS cannot delete the checkpoint while anything maps it
            self.best_weights = {name: weight.clone() for name, weight in _under("best", state).items()}
        self._accumulate(next(self.planner.steps(1)))
        self.engine.step(0.0)
        self.engine.restore(state, position.step)
        for part, bank in self._banks().items():
            bank.copy_(self.checkpoints.bank(part))
        self.ranks.seed(hash((self.planner.seed, self.ranks.rank, position.step)))  # unless these ranks saved theirs
        self.ranks.set_random_state(_under(f"random/{self.ranks.size}/{self.ranks.rank}", state))
        log.info("resuming %s after step %d", self.job.name, position.step)


def train(job: Job, config: Config, checkpoints: Checkpoints, journal: Journal) -> int:
    """Leaves the learner with the weights of the epoch that it returns: the best if it validates, else the last."""
    if finished := checkpoints.finished(job.name):
        log.info("%s had already finished", job.name)
        job.learner.set_weights(finished[1])
        return finished[0]
    with _noting_sigterm() as signalled:
        epoch = _Loop(job, config, checkpoints, journal).run(signalled)
        if checkpoints.folder is not None:
            checkpoints.finish(job.name, epoch, job.learner.weights() if job.planner.data.ranks.rank == 0 else {})
        if any(job.planner.data.ranks.all_gather(signalled.is_set())):
            raise Stopped(checkpoints.folder)
    return epoch

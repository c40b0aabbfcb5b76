"""The training loop."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import NamedTuple

import torch
from torch import Tensor

from gfnet.config import Config
from gfnet.errors import GfnetError, Stopped
from gfnet.progress import log, progress
from gfnet.training.batches import BatchSampler
from gfnet.training.checkpoints import Checkpoints, Tensors
from gfnet.training.deepspeed_engine import make_engine
from gfnet.training.joint import JointModule
from gfnet.training.loader import Loader, Step
from gfnet.training.metrics import MetricsLogger, memory_mb
from gfnet.training.saving import SaveClock
from gfnet.training.schedule import FIRST_LOSS_SCALE, Position, rate_factor

STEPS_TO_DOUBLE_THE_SCALE = 500
STEPS_BETWEEN_READS = 50  # of the losses on a GPU, since each read makes the host wait for it
SECONDS_BETWEEN_LOGS = 1  # on a CPU, where logging a small view's every step at once would take a twentieth of it
LOSSES_SHOWN = 20  # the progress bar shows the mean of this many


class StepReport(NamedTuple):
    """A step whose work the host has handed to the device."""

    job: str
    step: int  # from 1, over all epochs
    steps_per_epoch: int
    tokens: int


class Job(NamedTuple):
    """One pass through the loop."""

    name: str
    module: JointModule
    sampler: BatchSampler
    epochs: int  # the schedule is cut off after these
    validate: Callable[[], tuple[float, float]] | None  # gives the held-out accuracy and loss
    held_rows: int = 0  # how many it scores
    on_step: Callable[[StepReport], None] | None = None


class _Unread(NamedTuple):
    """A step whose loss has not been logged yet."""

    step: int
    loss: Tensor
    tokens: int


@contextmanager
def noting_sigterm(signalled: threading.Event) -> Iterator[threading.Event]:
    """Within this, SIGTERM sets that event and does not end the process."""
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
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


class Loop:
    """Trains a job's module, from the start or from where its checkpoint left it."""

    def __init__(
        self, job: Job, config: Config, checkpoints: Checkpoints, metrics: MetricsLogger, signalled: threading.Event
    ) -> None:
        self.job = job
        self.checkpoints = checkpoints
        self.metrics = metrics
        self.data = job.sampler.data
        self.ranks = self.data.ranks
        self.schedule = job.sampler.schedule
        self.loader = Loader(job.sampler, job.module)
        self.clock = SaveClock(self.ranks, 60 * config.checkpoint_minutes, signalled)
        self.scales_loss = any(self.ranks.all_gather(job.module.tunes_in_fp16))  # their cards may differ

        self.position = Position(loss_scale=FIRST_LOSS_SCALE)
        self.best_weights = Tensors()  # only the main rank keeps them
        self.unread: list[_Unread] = []
        self.read_at = time.monotonic()

        saved = checkpoints.under_way(job.name)
        if saved is not None:
            job.module.set_weights(_under("weights", saved[1]))
        self.engine = make_engine(job.module, self.schedule, self.ranks, config)
        self.ranks.seed(job.sampler.seed + self.ranks.rank)
        if saved is not None:
            self._restore(Position(**saved[0]), saved[1])

    def run(self) -> int:
        """Leaves the module with the weights of the epoch that it returns."""
        position = self.position
        steps_per_epoch = self.job.sampler.steps_per_epoch
        with progress("training", self.job.epochs * steps_per_epoch, "step", position.step) as bar:
            for epoch in range(position.step // steps_per_epoch + 1, self.job.epochs + 1):
                self.engine.module.train()
                self.read_at = time.monotonic()
                for step in self.loader.steps(epoch, position.step % steps_per_epoch):
                    self.step(step)
                    ends_epoch = position.step % steps_per_epoch == 0
                    must_stop, save_is_due = self.clock.after_step(ends_epoch)
                    if recent := position.losses[-LOSSES_SHOWN:]:
                        bar.set_postfix(loss=f"{sum(recent) / len(recent):.3f}", refresh=False)
                    bar.update()
                    if (must_stop or save_is_due) and not ends_epoch:
                        self._save(must_stop)
                goes_on = self._end_epoch(epoch)
                if not goes_on or epoch == self.job.epochs:
                    break
                self._save(must_stop)

        self.engine.close()
        if self.job.validate is not None:
            log.info("keeping epoch %d", position.best_epoch)
            self.job.module.set_weights(self.best_weights)
            for parameter in self.job.module.trained.values():
                self.ranks.broadcast(parameter.detach())
        return position.best_epoch

    def step(self, step: Step) -> None:
        """Updates the weights once. On a GPU in bf16 or fp32, the host does not wait for that."""
        position = self.position
        position.step += 1
        if self.scales_loss and position.step % STEPS_TO_DOUBLE_THE_SCALE == 0:
            position.loss_scale *= 2

        loss = self._try_update(step)
        while self.engine.overflowed:
            self._check_loss(loss.item(), position.step)
            if not self.scales_loss or position.loss_scale <= 1:
                raise self._diverged("the gradient is not finite", position.step)
            position.loss_scale /= 2
            loss = self._try_update(step)

        self.unread.append(_Unread(position.step, loss, step.tokens))
        is_due = self.scales_loss or len(self.unread) >= STEPS_BETWEEN_READS
        if self.ranks.device.type == "cpu":  # where reading the loss makes nothing wait
            self._check_loss(loss.item(), position.step)
            is_due = is_due or time.monotonic() - self.read_at > SECONDS_BETWEEN_LOGS
        if is_due:
            self._read_losses()
        if self.job.on_step is not None:
            self.job.on_step(StepReport(self.job.name, position.step, self.job.sampler.steps_per_epoch, step.tokens))

    def _try_update(self, step: Step) -> Tensor:
        """Updates the weights, unless the gradient overflows. Gives the step's mean loss."""
        if self.scales_loss:
            self.engine.scale_loss(self.position.loss_scale)
        loss = self.ranks.all_reduce(self._accumulate(step))
        steps = self.schedule.epochs * self.job.sampler.steps_per_epoch
        self.engine.step(rate_factor(self.schedule, self.position.step, steps))
        return loss

    def _accumulate(self, step: Step) -> Tensor:
        """Leaves the gradient of the step's mean loss in the engine. Gives this rank's term of that loss."""
        losses = []
        vectors = []
        for batch, positions in step.micro_batches:
            summed_loss, encoded = self.engine.module(batch)
            weight = 1 / step.documents if len(positions) else 0.0
            loss = summed_loss * weight
            self.engine.backward(loss)
            losses.append(loss.detach())
            vectors.append(encoded[: len(positions)])
        if self.job.module.tunes:
            self._update_bank(step, vectors)
        return torch.stack(losses).sum()

    def _update_bank(self, step: Step, vectors: list[Tensor]) -> None:
        """Another rank may have encoded the documents that this one holds, so all of them are exchanged."""
        bank = self.data.bank
        fresh = bank.vectors.new_zeros(step.documents, bank.vectors.size(1))
        for micro_batch, encoded in zip(step.micro_batches, vectors, strict=True):
            fresh.index_copy_(0, micro_batch.positions, encoded)
        bank.update(step.bank_positions, self.ranks.all_reduce(fresh).index_select(0, step.banked))

    def _read_losses(self) -> None:
        """Waits for the steps that the device has been given, and logs them at their mean speed."""
        if not self.unread:
            return
        losses = torch.stack([step.loss for step in self.unread]).tolist()
        now = time.monotonic()
        tokens = sum(step.tokens for step in self.unread)
        shared: dict[str, float] = {
            "tokens_per_second": round(tokens / max(now - self.read_at, 1e-9)),
            "memory_mb": round(memory_mb(self.ranks.device)),
        }
        if self.scales_loss:
            shared["loss_scale"] = self.position.loss_scale
        for step, loss in zip(self.unread, losses, strict=True):
            self._check_loss(loss, step.step)
            self.position.losses.append(loss)
            self.metrics.log(self.job.name, step.step, loss=loss, **shared)
        self.metrics.flush()
        self.unread = []
        self.read_at = now

    def _check_loss(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            raise self._diverged(f"the loss became {loss}", step)

    def _diverged(self, symptom: str, step: int) -> GfnetError:
        advice = "lower the learning rate"
        if self.scales_loss:
            advice += ", or set precision=fp32"
        return GfnetError(f"{symptom} at step {step} of {self.job.name}; {advice}")

    def _end_epoch(self, epoch: int) -> bool:
        """Validates, if the job does, and tells whether to go on."""
        self._read_losses()
        position = self.position
        training_loss = sum(position.losses) / len(position.losses)
        position.losses = []
        if self.job.validate is None:
            position.best_epoch = epoch
            self.metrics.log(self.job.name, position.step, epoch=epoch, training_loss=training_loss)
            return True

        with self.engine.gathered_weights():
            accuracy, loss = self.job.validate()
            if not math.isfinite(loss):
                raise GfnetError(f"the held-out loss became {loss} in epoch {epoch}; lower the learning rate")
            if self.job.module.tunes:  # its loss is uncalibrated
                is_kept = position.judge_by_accuracy(epoch, accuracy, loss, self.job.held_rows, self.schedule.decay)
            else:
                is_kept = position.judge_by_loss(epoch, loss)
            if is_kept and self.ranks.rank == 0:
                self.best_weights = self.job.module.weights()

        log.info("epoch %d: loss %.3f, held-out accuracy %.1f%%", epoch, training_loss, 100 * accuracy)
        self.metrics.log(
            self.job.name,
            position.step,
            epoch=epoch,
            training_loss=training_loss,
            held_out_accuracy=accuracy,
            held_out_loss=loss,
        )
        return epoch - position.best_epoch < self.schedule.patience

    def _banks(self) -> dict[int, Tensor]:
        """The bank of each of this rank's parts, if tuning changes them."""
        if not self.job.module.tunes:
            return {}
        vectors = self.data.bank.vectors
        return {part: vectors[shards[0].start : shards[-1].stop] for part, shards in self.data.partition.shards.items()}

    def _save(self, must_stop: bool) -> None:
        self._read_losses()
        if self.checkpoints.folder is not None:
            state = self.engine.state() | _prefixed("best", self.best_weights)
            for rank, generators in enumerate(self.ranks.all_gather(self.ranks.random_state())):
                state |= _prefixed(f"random/{self.ranks.size}/{rank}", generators)
            banks = {part: bank.cpu() for part, bank in self._banks().items() if self.data.partition.is_owner}
            self.checkpoints.save(self.job.name, asdict(self.position), state, banks)
        self.clock.note_saved()
        self.read_at = time.monotonic()
        if must_stop:
            raise Stopped(self.checkpoints.folder)

    def _restore(self, position: Position, state: Tensors) -> None:
        self.position = position
        if self.ranks.rank == 0:  # as copies, for NFS cannot delete the checkpoint while anything maps it
            self.best_weights = {name: weight.clone() for name, weight in _under("best", state).items()}

        # An optimiser makes its state at its first step, so it takes one at a rate of zero.
        self._accumulate(next(self.loader.steps(1)))
        self.engine.step(0.0)
        self.engine.restore(state, position.step)
        for part, bank in self._banks().items():
            bank.copy_(self.checkpoints.bank(part))

        # The seed serves if these ranks are not the ones that saved their generators.
        self.ranks.seed(hash((self.job.sampler.seed, self.ranks.rank, position.step)))
        self.ranks.set_random_state(_under(f"random/{self.ranks.size}/{self.ranks.rank}", state))
        log.info("resuming %s after step %d", self.job.name, position.step)


def train(
    job: Job, config: Config, checkpoints: Checkpoints, metrics: MetricsLogger, stop: threading.Event | None = None
) -> int:
    """Leaves the module with the weights of the epoch that it returns: the best if it validates, else the last.

    SIGTERM sets `stop`. Once that is set, the job saves and raises `Stopped`.
    """
    finished = checkpoints.finished(job.name)
    if finished is not None:
        log.info("%s had already finished", job.name)
        epoch, weights = finished
        job.module.set_weights(weights)
        return epoch

    ranks = job.sampler.data.ranks
    with noting_sigterm(stop or threading.Event()) as signalled:
        epoch = Loop(job, config, checkpoints, metrics, signalled).run()
        if checkpoints.folder is not None:
            checkpoints.finish(job.name, epoch, job.module.weights() if ranks.rank == 0 else {})
        if any(ranks.all_gather(signalled.is_set())):
            raise Stopped(checkpoints.folder)
    return epoch

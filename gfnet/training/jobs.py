"""Turns a module and a fold into a job for the training loop, and runs it on all ranks or on one."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gfnet.encoders.windows import Windows
from gfnet.hardware.memory import memory_advice
from gfnet.progress import log
from gfnet.training import loop
from gfnet.training.batches import BatchSampler
from gfnet.training.checkpoints import Checkpoints
from gfnet.training.joint import JointModule
from gfnet.training.metrics import MetricsLogger
from gfnet.training.rows import Plan
from gfnet.training.side_by_side import deal_views, share_weights, work_side_by_side
from gfnet.views.base import TrainingModule
from gfnet.views.training_set import TrainingSet

ENOUGH_TO_STOP = 100  # held-out rows; fewer would choose an epoch by chance

OnStep = Callable[[loop.StepReport], None] | None


@dataclass(frozen=True)
class Fold:
    """Training rows, and the rows held out from them, of which a refit has none."""

    name: str
    data: TrainingSet
    held: np.ndarray
    validate: Callable[[JointModule, "Fold"], tuple[float, float]]  # gives a module's accuracy and loss on those


class _Outcome(NamedTuple):
    """What a rank tells the others of a view that it trained alone."""

    job: str
    epoch: int  # the one kept
    curve: list[dict[str, float]]


class JobRunner:
    """Trains the modules of a run. Every rank makes the same calls, and ends each with the same weights.

    Args:
        plan: of the run.
        checkpoints: those of the whole run.
        metrics: likewise.
        on_step: is told of each gradient step that this rank takes part in.
    """

    def __init__(self, plan: Plan, checkpoints: Checkpoints, metrics: MetricsLogger, on_step: OnStep) -> None:
        self.config = plan.config
        self.refits = plan.refits
        self.checkpoints = checkpoints
        self.metrics = metrics
        self.on_step = on_step
        self.kept_epochs: dict[str, int] = {}

    def tune(self, module: JointModule, tokens: list[Windows], fold: Fold) -> None:
        """Trains the module with its encoders. `tokens` are the whole corpus's windows for each of them."""
        sampler = BatchSampler(fold.data, tokens, self.config.tuning, self.config.seed)
        job = self._job("tuning", module, sampler, fold, epochs=None)
        with memory_advice(f"training {job.name}", self._how_to_shrink_tuning(sampler)):
            loop.train(job, self.config, self.checkpoints, self.metrics)

    def train(self, name: str, module: JointModule, fold: Fold) -> None:
        """Trains a view or the fusion on frozen vectors, with each step spread over the ranks."""
        self.kept_epochs[name] = self._train(name, module, fold, self.checkpoints, self.metrics)

    def train_side_by_side(
        self, views: dict[str, TrainingModule], fold: Fold, build: Callable[[str, Fold], TrainingModule]
    ) -> None:
        """Trains each view on one rank, beside the others, and then gives all ranks its weights.

        Args:
            views: by name. Each holds only this rank's share of the corpus, so the one that trains is built anew.
            fold: whose data is spread over the ranks.
            build: makes the training module of a view on a fold.
        """
        ranks = fold.data.ranks
        rank_of = deal_views(list(views), fold.data)
        log.info("training side by side: %s", ", ".join(f"{name} on rank {rank}" for name, rank in rank_of.items()))
        own_names = [name for name, rank in rank_of.items() if rank == ranks.rank]
        trained: dict[str, TrainingModule] = {}

        def train_own_views(stop: threading.Event) -> dict[str, _Outcome]:
            if not own_names:
                return {}
            whole = replace(fold, data=fold.data.alone(self.config))
            outcomes = {}
            for name in own_names:
                trained[name] = build(name, whole)
                outcomes[name] = self._train_alone(name, trained[name], whole, stop)
            return outcomes

        self.checkpoints.save_identity()
        outcomes = work_side_by_side(train_own_views, fold.data.store, self.checkpoints.folder)
        for name, rank in rank_of.items():
            share_weights(views[name], trained.get(name), ranks)
            outcome = outcomes[rank][name]
            log.info("the %s view keeps epoch %d", name, outcome.epoch)
            self.kept_epochs[name] = outcome.epoch
            self.metrics.extend_curve(outcome.job, outcome.curve)
        ranks.on_main_rank(self.metrics.merge)

    def _train_alone(self, name: str, view: TrainingModule, fold: Fold, stop: threading.Event) -> _Outcome:
        job = _job_name(name, fold)
        module = JointModule({name: view}, fold.data.task)
        with self.metrics.apart(job) as metrics:
            epoch = self._train(name, module, fold, self.checkpoints.of_job(job), metrics, stop)
        return _Outcome(job, epoch, metrics.curves.get(job, []))

    def _train(
        self,
        name: str,
        module: JointModule,
        fold: Fold,
        checkpoints: Checkpoints,
        metrics: MetricsLogger,
        stop: threading.Event | None = None,
    ) -> int:
        """Returns the epoch kept.

        The first fold chooses the epoch. The rest stop there, so that the fusion's weights hold for the refit.
        """
        schedule = self.config.schedule_of(name)
        epochs = self.kept_epochs.get(name)
        if epochs is None and self.refits and len(fold.held) < ENOUGH_TO_STOP:
            epochs = schedule.epochs
        sampler = BatchSampler(fold.data, [], schedule, self.config.seed, by_part="corpus" in module.members)
        job = self._job(name, module, sampler, fold, epochs)

        section = name if hasattr(getattr(self.config, name, None), "batch_size") else "training"
        with memory_advice(f"training {job.name}", f"lower {section}.batch_size from {schedule.batch_size:,}"):
            return loop.train(job, self.config, checkpoints, metrics, stop)

    def _job(self, name: str, module: JointModule, sampler: BatchSampler, fold: Fold, epochs: int | None) -> loop.Job:
        """It stops after `epochs`, or without that keeps the best epoch on the held-out rows."""
        return loop.Job(
            name=_job_name(name, fold),
            module=module,
            sampler=sampler,
            epochs=epochs or sampler.schedule.epochs,
            validate=None if epochs else partial(fold.validate, module, fold),
            held_rows=len(fold.held),
            on_step=self.on_step,
        )

    def _how_to_shrink_tuning(self, sampler: BatchSampler) -> str:
        """The settings that make a step of tuning smaller."""
        advice = [f"lower tuning.batch_tokens from {sampler.batch_tokens:,}"]
        if not self.config.tuning.recompute:
            advice.append("set tuning.recompute=true")
        if sampler.data.ranks.size > 1 and self.config.zero < 3:
            advice.append("set zero=3")
        return ", or ".join(advice)


def _job_name(name: str, fold: Fold) -> str:
    return f"{fold.name}-{name}"

"""The training loop."""

import math
from collections.abc import Callable

import torch

from gfnet.config import Schedule
from gfnet.errors import GfnetError
from gfnet.progress import log, progress
from gfnet.training.batches import Planner, Step
from gfnet.training.engine import Engine, make_engine
from gfnet.training.learner import Learner


def rate_factor(schedule: Schedule, step: int, steps: int) -> float:
    """The learning rate of a step, counted from 1, over its peak."""
    rising = schedule.warmup * steps
    if step < rising:
        return step / rising
    return (steps + 1 - step) / (steps + 1 - rising) if schedule.decay else 1.0


def _accumulate(engine: Engine, step: Step, planner: Planner) -> float:
    """Leaves the gradient of the step's mean loss in the engine, and its vectors in the bank."""
    bank, ranks = planner.data.documents.vectors, planner.ranks
    total, fresh = bank.new_zeros(1), bank.new_zeros(len(step.rows), bank.size(1))
    for places, batch in step.batches:
        loss, vectors = engine.module(batch)
        loss = loss * (bool(len(places)) / len(step.rows))
        engine.backward(loss)
        total += loss.detach()
        fresh[places] = vectors[: len(places)]
    if planner.tokens:
        bank[step.rows] = ranks.sum(fresh)
    return ranks.sum(total).item()


def train(
    learner: Learner, planner: Planner, validate: Callable[[], tuple[float, float]] | None, zero: int, epochs: int
) -> int:
    """Runs the first `epochs` of the schedule, and leaves the learner with the weights of the epoch that it returns.

    `validate` gives the held-out accuracy and loss. Tuning keeps the most accurate epoch, since its loss
    is uncalibrated, and other training the one of least loss. Without `validate`, the last is kept.
    """
    schedule, ranks = planner.schedule, planner.ranks
    engine = make_engine(learner, lambda module: module.groups(schedule), schedule, ranks, zero)
    torch.manual_seed(planner.seed + ranks.rank)
    steps = schedule.epochs * planner.steps_per_epoch
    best, best_epoch, best_weights = (math.inf, math.inf), epochs, []
    with progress("training", epochs * planner.steps_per_epoch, "step") as bar:
        for epoch in range(1, epochs + 1):
            engine.module.train()
            losses = []
            for number, step in enumerate(planner.steps(epoch), (epoch - 1) * planner.steps_per_epoch + 1):
                losses.append(_accumulate(engine, step, planner))
                if not math.isfinite(losses[-1]):
                    raise GfnetError(f"the loss became {losses[-1]} at step {number}; lower the learning rate")
                engine.step(rate_factor(schedule, number, steps))
                bar.set_postfix(loss=f"{sum(losses[-20:]) / len(losses[-20:]):.3f}", refresh=False)
                bar.update()

            engine.publish()
            learner.eval()
            if validate is None:
                continue
            accuracy, loss = validate()
            if not math.isfinite(loss):
                raise GfnetError(f"the held-out loss became {loss} in epoch {epoch}; lower the learning rate")
            log.info("epoch %d: loss %.3f, held-out accuracy %.1f%%", epoch, sum(losses) / len(losses), 100 * accuracy)
            if (standing := (-accuracy if planner.tokens else 0.0, loss)) < best:
                best, best_epoch = standing, epoch
                best_weights = [parameter.detach().to("cpu", copy=True) for parameter in learner.parameters()]
            elif epoch - best_epoch >= schedule.patience:
                break
    engine.close()
    if best_weights:
        log.info("keeping epoch %d", best_epoch)
        for parameter, weights in zip(learner.parameters(), best_weights, strict=True):
            parameter.detach().copy_(weights)
    return best_epoch

"""Lets the default batch of tuning grow with the number of ranks, and the default learning rates with the batch.

The rule reads `parts`, which is the number of ranks unless the user sets it. A checkpoint keeps its parts, so a run
keeps its batch when it resumes on other ranks, and one process with the same parts takes the same steps.
"""

import math

from gfnet.config.settings import Config

LEAST_STEPS = 48  # in an epoch; a batch grows no further than leaves this many
MOST_RATE_GROWTH = 4  # the square-root rule holds only up to some batch size, and too high a rate ruins an encoder
RATES = ("learning_rate", "encoder_learning_rate")


def scale_to_parts(config: Config, documents: int) -> Config:
    """The settings with one default batch of tuning for each part, as far as the corpus leaves enough steps.

    The rates grow by the square root of the batch's growth. Whatever a preset or the user has set stays as it is, and
    so do the rates of a batch that they have set.

    Args:
        config: the run's settings.
        documents: how many labelled ones train.

    Example:
        >>> scale_to_parts(Config(tune=True, parts=4), documents=100_000).tuning.batch_size
        128
    """
    schedule = config.tuning
    chosen = schedule.model_fields_set
    steps = documents // schedule.batch_size
    growth = min(config.parts or 1, steps // LEAST_STEPS)
    if not config.tune or "batch_size" in chosen or growth <= 1:
        return config

    rate_growth = min(math.sqrt(growth), MOST_RATE_GROWTH)
    changes: dict[str, float] = {"batch_size": growth * schedule.batch_size}
    for name in RATES:
        if name not in chosen:
            changes[name] = _rounded(rate_growth * getattr(schedule, name))
    return config.model_copy(update={"tuning": schedule.model_copy(update=changes)})


def _rounded(rate: float) -> float:
    """To three digits, so that a user can type the rate that the log shows."""
    return float(f"{rate:.3g}")

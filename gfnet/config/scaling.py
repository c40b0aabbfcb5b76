"""The defaults that depend on the number of ranks and the size of the corpus: the parts, the batches and the rates.

The batches follow `parts`, and not the ranks themselves. A checkpoint keeps its parts, so a run keeps its batches when
it resumes on other ranks, and one process with the same parts takes the same steps.
"""

import math

from gfnet.config.sections import TuningSchedule
from gfnet.config.settings import Config

# A batch grows no further than leaves this many steps in an epoch.
LEAST_TUNING_STEPS = 48
LEAST_VIEW_STEPS = 200  # so many that their rates, which are high already, need not grow
MOST_RATE_GROWTH = 4  # the square-root rule holds only up to some batch size, and too high a rate ruins an encoder
# Spreading a step over the ranks pays only if its batch grows, which for the views begins at this many documents.
DOCUMENTS_TO_SPREAD = 2 * LEAST_VIEW_STEPS * Config().training.batch_size

VIEW_SECTIONS = ("training", "fusion", *Config.GATED)  # those with a batch size for frozen vectors
SCALED_SECTIONS = ("tuning", *VIEW_SECTIONS)


def spreads_views(config: Config, documents: int) -> bool:
    """Whether all ranks share each step of a view on frozen vectors, given how many documents train."""
    if config.spread is None:
        return documents >= DOCUMENTS_TO_SPREAD
    return config.spread


def default_parts(config: Config, ranks: int, documents: int) -> int:
    """One part for each rank, unless a single rank trains the corpus view, whose step costs more with each part."""
    if config.tune or spreads_views(config, documents):
        return ranks
    return 1


def scale_to_parts(config: Config, labelled: int) -> Config:
    """The settings with one default batch for each part, as far as the corpus leaves enough steps.

    Tuning's rates grow by the square root of its batch's growth. Whatever a preset or the user has set stays as it is,
    and so do the rates of a batch that they have set.

    Args:
        config: the run's settings.
        labelled: how many labelled documents train.

    Example:
        >>> scale_to_parts(Config(tune=True, parts=4), labelled=100_000).tuning.batch_size
        128
    """
    parts = config.parts or 1
    sections = {}
    if config.tune:
        sections["tuning"] = _scaled_tuning(config.tuning, parts, labelled)

    growth = min(parts, labelled // (Config().training.batch_size * LEAST_VIEW_STEPS))
    for name in VIEW_SECTIONS:
        section = getattr(config, name)
        if growth > 1 and "batch_size" not in section.model_fields_set:
            sections[name] = section.model_copy(update={"batch_size": growth * section.batch_size})
    return config.model_copy(update=sections)


def _scaled_tuning(schedule: TuningSchedule, parts: int, labelled: int) -> TuningSchedule:
    chosen = schedule.model_fields_set
    growth = min(parts, labelled // (schedule.batch_size * LEAST_TUNING_STEPS))
    if growth <= 1 or "batch_size" in chosen:
        return schedule

    changes: dict[str, float] = {"batch_size": growth * schedule.batch_size}
    rate_growth = min(math.sqrt(growth), MOST_RATE_GROWTH)
    for name in ("learning_rate", "encoder_learning_rate"):
        if name not in chosen:
            changes[name] = _rounded(rate_growth * getattr(schedule, name))
    return schedule.model_copy(update=changes)


def _rounded(rate: float) -> float:
    """To three digits, so that a user can type the rate that the log shows."""
    return float(f"{rate:.3g}")

"""The views that the `views` setting can name."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gfnet.config import register_view_name
from gfnet.errors import GfnetError
from gfnet.views.base import TrainingModule

VIEWS: dict[str, type[TrainingModule]] = {}

Training = TypeVar("Training", bound=type[TrainingModule])


def register_view(name: str) -> Callable[[Training], Training]:
    """Decorates a view's training module, which gives the view its name in settings and in model folders."""

    def register(training: Training) -> Training:
        register_view_name(name)
        VIEWS[name] = training
        return training

    return register


def usable_views(names: Sequence[str], classes: Sequence[str], targets: np.ndarray) -> tuple[str, ...]:
    """Those of the named views that can learn from a corpus with these classes and targets.

    Raises:
        GfnetError: if none can.
    """
    needs = {name: VIEWS[name].lacks(classes, targets) for name in names}
    usable = tuple(name for name, need in needs.items() if need is None)
    if not usable:
        raise GfnetError(f"the {names[0]} view needs {needs[names[0]]}")
    return usable

"""The views that the `views` setting can name."""

from collections.abc import Callable
from typing import TypeVar

from gfnet.config import register_view_name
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

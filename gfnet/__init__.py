"""Text classification with pretrained encoders and graph attention."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gfnet.classifier import TextClassifier

__all__ = ["TextClassifier"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """The estimator brings torch with it, which `gfnet --help` must not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'gfnet' has no attribute {name!r}")
    return getattr(import_module("gfnet.classifier"), name)

"""The types of the settings' values, and the names that the `views` setting accepts."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

BUILT_IN_VIEWS = ("encoder", "corpus", "word", "sentence", "lexical", "kernel", "names", "neighbours")
KEEP_DOCUMENTS = ("kernel", "neighbours")  # the views that store summaries of training documents, as the vote does
SOLVED_VIEWS = ("lexical", "kernel", "names", "neighbours")  # these never take a gradient step
WITHOUT_VECTORS = ("word", "lexical")  # the views that read no encoder's vector of a document or a sentence
SCHEDULE_NAMES = ("training", "tuning", "fusion")

_view_names = list(BUILT_IN_VIEWS)


def register_view_name(name: str) -> None:
    """Lets the settings name a view that is not built in. Registering a name again changes nothing.

    Args:
        name: letters, digits, `_` and `-`, since it also names the view's files.

    Raises:
        ValueError: if the name has other characters, or is that of a schedule.
    """
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"a view's name may hold only letters, digits, _ and -, unlike {name!r}")
    if name in SCHEDULE_NAMES:
        raise ValueError(f"{name!r} names a schedule, so it cannot name a view")
    if name not in _view_names:
        _view_names.append(name)


def _check_view_name(name: str) -> str:
    if name not in _view_names:
        raise ValueError(f"unknown view; choose from {', '.join(_view_names)}")
    return name


def _as_list(value: Any) -> Any:
    """Accepts `"a,b"`, one path, or a sequence of names and paths. Anything else is left for pydantic to refuse."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if isinstance(value, PurePath):
        return [str(value)]
    if isinstance(value, list | tuple):
        return [str(item) if isinstance(item, PurePath) else item for item in value]
    return value


def _with_text_keys(value: Any) -> Any:
    """YAML reads the class in `{1: 3}` as a number, but class names are text."""
    if isinstance(value, Mapping):
        return {str(key): weight for key, weight in value.items()}
    return value


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
Encoders = Annotated[tuple[Name, ...], BeforeValidator(_as_list), Field(min_length=1)]
ViewName = Annotated[str, AfterValidator(_check_view_name)]
ViewNames = Annotated[tuple[ViewName, ...], BeforeValidator(_as_list)]
Candidate = Literal["swiglu", "swiglu-unbounded", "tanh"]
ClassWeights = Annotated[dict[str, Positive] | Literal["balanced"] | None, BeforeValidator(_with_text_keys)]
Language = Literal["en", "zh", "other"]
Objective = Literal["accuracy", "macro-f1", "micro-f1"]
Kernels = Literal["auto", "triton", "numba", "reference"]

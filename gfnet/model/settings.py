"""The settings that trained a model. They are a record for people, and prediction reads none of them."""

import copy
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from gfnet.config import Config

HERE = "./"  # stands for the path that led to a local file


def recorded_config(settings: Mapping[str, Any]) -> Config:
    """The recorded settings that this version of gfnet still accepts, with defaults for the others."""
    accepted = copy.deepcopy(dict(settings))
    while True:
        try:
            return Config.model_validate(accepted)
        except ValidationError as error:
            location = error.errors()[0]["loc"]
        if not location:  # they contradict each other
            return Config()
        section = accepted[str(location[0])]
        if len(location) > 1 and isinstance(section, dict) and location[1] in section:
            del section[location[1]]
        else:
            del accepted[str(location[0])]


def portable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without what belongs to the machine that trained the model: the device, paths, and fp16, which slows a CPU."""
    portable = {name: value for name, value in settings.items() if name not in Config.OF_THE_MACHINE}
    if portable.get("precision") == "fp16":
        portable["precision"] = "auto"
    for name in ("encoders", "encoders_by_language", "deepspeed", "word"):
        if name in portable:
            portable[name] = _without_paths(portable[name])
    return portable


def _without_paths(value: Any) -> Any:
    """A name on the hub has at most one slash, and stays as it is. So does a path that short."""
    if isinstance(value, Mapping):
        return {name: _without_paths(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each) for each in value]
    if not isinstance(value, str):
        return value
    path = PurePath(value)
    return HERE + path.name if path.is_absolute() or len(path.parts) > 2 else value

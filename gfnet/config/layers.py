"""Builds a `Config` from layers of settings: a preset, a file, flags and assignments. A layer is a nested dict."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import yaml
from pydantic import ValidationError

from gfnet.config.fields import KEEP_DOCUMENTS
from gfnet.config.scaling import SCALED_SECTIONS
from gfnet.config.settings import Config, flatten
from gfnet.errors import GfnetError


def read_settings(file: Traversable) -> dict[str, Any]:
    """The layer of settings in a YAML file."""
    try:
        settings = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise GfnetError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise GfnetError(f"{file} must hold `key: value` settings")
    return settings


def parse_assignment(assignment: str) -> dict[str, Any]:
    """The layer that one word of `--set` stands for: `"corpus.heads=4"` gives `{"corpus": {"heads": 4}}`."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise GfnetError(f"expected key=value, not {assignment!r}")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise GfnetError(f"cannot read the value in {assignment!r}") from error
    return nest(key, value)


def nest(key: str, value: Any) -> dict[str, Any]:
    """The layer that sets one dotted key: `nest("corpus.heads", 4)` gives `{"corpus": {"heads": 4}}`."""
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Joins nested dicts key by key. Where two give a value, the later one wins."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            earlier = merged.get(key)
            if isinstance(earlier, Mapping) and isinstance(value, Mapping):
                merged[key] = merge(earlier, value)
            else:
                merged[key] = value
    return merged


def make_config(*layers: Mapping[str, Any]) -> Config:
    """The settings that a user's layers ask for.

    A `training.learning_rate` in the layers also becomes the rate of each view to which they give none. With
    `corpus.voters=0` a model keeps no vector of a document, so the default views then leave out those that would.

    Args:
        layers: nested dicts. Later ones override earlier ones, and all override the preset that the key `preset`
            names, by default `fast`.

    Raises:
        GfnetError: naming the first setting that is unknown or out of range.

    Example:
        >>> make_config({"preset": "full"}, {"training": {"learning_rate": 0.01}}).word.learning_rate
        0.01
    """
    settings = merge(*layers)
    preset = _read_preset(str(settings.pop("preset", "fast")))
    if "encoders" in settings:  # they were chosen for this corpus, whatever its language
        settings.setdefault("encoders_by_language", None)

    # Checked before the rate is handed on, so that a bad one is reported under the name that the user wrote.
    config = _validate(merge(preset, settings))
    training = settings.get("training")
    if isinstance(training, Mapping) and "learning_rate" in training:
        view_rates = {view: {"learning_rate": config.training.learning_rate} for view in Config.GATED}
        config = _validate(merge(preset, view_rates, settings))
    if not config.corpus.voters and "views" not in config.model_fields_set:
        views = tuple(view for view in config.views if view not in KEEP_DOCUMENTS)
        config = config.model_copy(update={"views": views})
    return config


def config_from(
    file: Mapping[str, Any], named: Mapping[str, Any], epochs: int | None, others: Sequence[Mapping[str, Any]]
) -> Config:
    """The settings of a command line or an estimator. The arguments go from weakest to strongest.

    Args:
        file: the layer in the user's file.
        named: options with a flag or parameter of their own. One that is None was not given.
        epochs: sets `tuning.epochs` if the encoders are tuned, and `training.epochs` otherwise.
        others: layers that set anything else.
    """
    given = {name: value for name, value in named.items() if value is not None}
    layers = [file, given]
    if epochs is not None:
        tunes = make_config(*layers, *others).tune
        section = "tuning" if tunes else "training"
        layers.append({section: {"epochs": epochs}})
    return make_config(*layers, *others)


def changed_settings(config: Config) -> dict[str, Any]:
    """The layer from which `make_config` gives these settings back: those that are not at their defaults."""
    settings = config.model_dump(exclude_defaults=True)
    if not config.corpus.voters:  # that would change the default views
        settings["views"] = config.views
    if (config.parts or 1) > 1:  # a batch that is left out would grow with the parts
        for name in SCALED_SECTIONS:
            settings.setdefault(name, {})["batch_size"] = getattr(config, name).batch_size
    shared_rate = settings.get("training", {}).get("learning_rate")
    if shared_rate is None:
        return settings
    # A view that follows the shared rate goes on following it. Any other must name its rate, even the default.
    for view in Config.GATED:
        section = settings.pop(view, {})
        section["learning_rate"] = config.schedule_of(view).learning_rate
        if section["learning_rate"] == shared_rate:
            del section["learning_rate"]
        if section:
            settings[view] = section
    return settings


def _read_preset(name: str) -> dict[str, Any]:
    folder = files("gfnet") / "presets"
    presets = {file.name.removesuffix(".yaml"): file for file in folder.iterdir()}
    if name not in presets:
        raise GfnetError(f"unknown preset {name!r}; choose from {', '.join(sorted(presets))}")
    return read_settings(presets[name])


def _validate(settings: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise GfnetError(_describe_first_fault(error)) from error


def _describe_first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] == "extra_forbidden":
        alike = get_close_matches(key, flatten(Config()), n=1)
        hint = f"; did you mean {alike[0]}?" if alike else ""
        return f"unknown setting {key}{hint}"
    reason = fault["msg"].removeprefix("Value error, ")
    if not key:
        return f"bad settings: {reason}"
    return f"bad setting {key}={fault['input']!r}: {reason}"

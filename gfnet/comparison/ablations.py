"""The ablations of both papers, each as a change of settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from gfnet.config import Config, merge
from gfnet.errors import GfnetError

GRAPH_VIEWS = ("corpus", "word", "sentence")
# Each changes the settings of one view.
CHANGES: dict[str, tuple[str, dict[str, Any]]] = {
    "gcn": ("corpus", {"corpus": {"layer": "gcn"}}),
    "no-vote": ("corpus", {"corpus": {"voters": 0}}),
    "similarity-edges": ("corpus", {"graph": {"keyword_edges": "similarity", "neighbours": 16}}),
    "word-no-swiglu": ("word", {"word": {"candidate": "tanh"}}),
    "word-no-position": ("word", {"word": {"position_weights": "none"}}),
    "sentence-no-swiglu": ("sentence", {"sentence": {"candidate": "tanh"}}),
    "sentence-no-position": ("sentence", {"sentence": {"position_weights": False}}),
    "sentence-no-bigru": ("sentence", {"sentence": {"bidirectional": False}}),
}


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    settings = merge(config.model_dump(exclude={"zero"} - config.model_fields_set), changes)
    settings["fusion"]["train"] = [view for view in settings["fusion"]["train"] if view in settings["views"]]
    settings["tune"] &= any(view in Config.TUNED for view in settings["views"])
    return Config.model_validate(settings)


def without_graphs(config: Config) -> Config:
    return changed(config, {"views": [view for view in config.views if view not in GRAPH_VIEWS] or ["encoder"]})


def _possible(config: Config) -> dict[str, dict[str, Any]]:
    views, encoders = config.views, config.encoders
    changes: dict[str, dict[str, Any]] = {}
    for number in range(len(encoders) if len(encoders) > 1 and views != ("lexical",) else 0):
        changes[f"no-encoder-{number + 1}"] = {"encoders": encoders[:number] + encoders[number + 1 :]}
    for view in views if len(views) > 1 else ():
        changes[f"no-{view}-view"] = {"views": [other for other in views if other != view]}
    changes |= {name: change for name, (view, change) in CHANGES.items() if view in views}
    if "word" in views and "sentence" in views:
        for name, train in {"joint": "word,sentence", "word-frozen": "sentence", "sentence-frozen": "word"}.items():
            changes[f"fusion-{name}"] = {"fusion": {"train": train.split(",")}}
    return {name: change for name, change in changes.items() if changed(config, change) != config}


def ablations(config: Config, names: Iterable[str]) -> dict[str, Config]:
    """The name `all` stands for every ablation that applies to these settings."""
    possible, chosen = _possible(config), {}
    for name in (each for given in names for each in (possible if given == "all" else [given])):
        if name not in possible:
            raise GfnetError(f"these settings have no ablation {name!r}; choose from all, {', '.join(possible)}")
        chosen[name] = changed(config, possible[name])
    return chosen

"""The ablations of both papers, each as a change of settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from gfnet.config import Config, merge
from gfnet.errors import GfnetError

GRAPH_VIEWS = ("corpus", "word", "sentence", "neighbours")
PLAIN_VIEWS = ["encoder", "kernel"]  # the heads on the encoders' vectors that need no graph
# By name: the view that an ablation needs, and the settings that it changes.
VIEW_ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "gcn": ("corpus", {"corpus": {"layer": "gcn"}}),
    "no-vote": ("corpus", {"corpus": {"voters": 0}}),
    "similarity-edges": ("corpus", {"graph": {"keyword_edges": "similarity", "neighbours": 16}}),
    "no-spreading": ("neighbours", {"neighbours": {"rounds": 0}}),
    "word-no-swiglu": ("word", {"word": {"candidate": "tanh"}}),
    "word-no-position": ("word", {"word": {"position_weights": "none"}}),
    "sentence-no-swiglu": ("sentence", {"sentence": {"candidate": "tanh"}}),
    "sentence-no-position": ("sentence", {"sentence": {"position_weights": False}}),
    "sentence-no-bigru": ("sentence", {"sentence": {"bidirectional": False}}),
}
# By name: the views that go on training through the fusion. These need both the word view and the sentence view.
FUSION_ABLATIONS = {
    "fusion-joint": ["word", "sentence"],
    "fusion-word-frozen": ["sentence"],
    "fusion-sentence-frozen": ["word"],
}


def ablations(config: Config, names: Iterable[str]) -> dict[str, Config]:
    """The config of each named ablation.

    Args:
        config: The settings of the whole model.
        names: Ablations that apply to those settings. `all` stands for every one that does.

    Example:
        >>> ablations(make_config(), ["gcn"])["gcn"].corpus.layer
        'gcn'
    """
    available = _available_ablations(config)
    chosen = {}
    for name in names:
        if name == "all":
            chosen.update(available)
        elif name in available:
            chosen[name] = available[name]
        else:
            raise GfnetError(f"these settings have no ablation {name!r}; choose from all, {', '.join(available)}")
    return chosen


def changed(config: Config, changes: Mapping[str, Any]) -> Config:
    """A copy of the config with nested changes, less any training that needs a view which the changes removed."""
    left_out = set() if "zero" in config.model_fields_set else {"zero"}  # so that it still counts as not set
    settings = merge(config.model_dump(exclude=left_out), changes)
    views = settings["views"]
    fusion = settings["fusion"]
    fusion["train"] = [view for view in fusion["train"] if view in views]
    if not any(view in Config.TUNED for view in views):
        settings["tune"] = False
    return Config.model_validate(settings)


def without_graphs(config: Config) -> Config:
    """The config without its graph views. If it has no others, the plain views take their place."""
    views = [view for view in config.views if view not in GRAPH_VIEWS]
    return changed(config, {"views": views or PLAIN_VIEWS})


def _available_ablations(config: Config) -> dict[str, Config]:
    """Every ablation that applies to the config and makes a difference to it."""
    available = {}
    for name, changes in _applicable_changes(config).items():
        ablated = changed(config, changes)
        if ablated != config:
            available[name] = ablated
    return available


def _applicable_changes(config: Config) -> dict[str, dict[str, Any]]:
    views = config.views
    changes: dict[str, dict[str, Any]] = {}
    if len(config.encoders) > 1 and views != ("lexical",):
        for index in range(len(config.encoders)):
            other_encoders = list(config.encoders)
            del other_encoders[index]
            changes[f"no-encoder-{index + 1}"] = {"encoders": other_encoders}
    if len(views) > 1:
        for view in views:
            other_views = [other for other in views if other != view]
            changes[f"no-{view}-view"] = {"views": other_views}
    for name, (needed_view, settings) in VIEW_ABLATIONS.items():
        if needed_view in views:
            changes[name] = settings
    if "word" in views and "sentence" in views:
        for name, trained_views in FUSION_ABLATIONS.items():
            changes[name] = {"fusion": {"train": trained_views}}
    return changes

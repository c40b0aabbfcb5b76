"""The settings under which a checkpoint goes on as it was started, although defaults or ranks have changed since."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gfnet.config import SCALED_SECTIONS, Config, flatten, make_config
from gfnet.progress import log
from gfnet.training.checkpoints import fact_name, saved_facts

# What earlier checkpoints were trained with, unless the user chose.
FORMER_DEFAULTS = {
    ("word", "steps"): 2,
    ("corpus", "neighbour_dropout"): 0.0,
    ("lexical", "places"): False,
    ("lexical", "as_estimates"): False,
}
FORMER_VIEWS = ("encoder", "corpus", "word", "sentence", "lexical")
# What each preset had in place of today's values, in checkpoints from before the `MARK_OF_THE_PRESETS` was a setting.
FORMER_PRESETS: dict[str, dict[str, Any]] = {
    "deep-fusion": {
        "graph.tfidf_norm": "l2",
        "corpus.gains": None,
        "corpus.edge_weights": False,
        "corpus.dropout": 0.3,
    },
    "cographnet": {"word.english_vectors": None, "word.readout_width": None, "training.epochs": 60},
}
MARK_OF_THE_PRESETS = "graph.tfidf_norm"


def with_saved_scale(config: Config, out: Path) -> Config:
    """The settings that keep the parts and the batches of the output folder's checkpoint, on any number of ranks.

    A batch that grew with the parts grows alike again. One that did not is set, since earlier versions grew none.
    """
    facts = saved_facts(out)
    changes: dict[str, Any] = {"parts": config.parts or facts.get(fact_name("parts"))}
    for name in SCALED_SECTIONS:
        section = getattr(config, name)
        if facts.get(fact_name(f"{name}.batch_size")) == section.batch_size:
            changes[name] = section.model_copy(update={"batch_size": section.batch_size})
    return config.model_copy(update=changes)


def with_saved_defaults(config: Config, out: Path) -> Config:
    """The settings under which the output folder's checkpoint goes on as it was started.

    The command that started a run in an earlier version may mean other settings today, and would be refused.
    """
    facts = saved_facts(out)
    if not facts:
        return config
    began_with_former_views = facts.get(fact_name("views")) == list(FORMER_VIEWS)
    default_views = make_config({"corpus": {"voters": config.corpus.voters}}).views
    if began_with_former_views and config.views == default_views:
        config = config.model_copy(update={"views": FORMER_VIEWS})
    formers = _former_values(config, facts) | _former_preset_values(config, facts)
    for (name, setting), former in formers.items():
        section = getattr(config, name)
        saved = facts.get(fact_name(f"{name}.{setting}"), former)
        if saved == former != getattr(section, setting):
            if name in config.views:
                log.info("%s.%s stays at %s, with which the run was started", name, setting, json.dumps(saved))
            config = config.model_copy(update={name: section.model_copy(update={setting: saved})})
    return config


def _former_values(config: Config, facts: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """By section and name, what earlier versions gave the settings that this user has not chosen."""
    values: dict[tuple[str, str], Any] = {
        (name, setting): former
        for (name, setting), former in FORMER_DEFAULTS.items()
        if setting not in getattr(config, name).model_fields_set
    }
    # The gated views kept their default rates although the user set `training.learning_rate`.
    shared_rate = config.training.learning_rate
    if facts.get(fact_name("training.learning_rate")) == shared_rate:
        for view in Config.GATED:
            section = getattr(config, view)
            if section.learning_rate == shared_rate:
                values[view, "learning_rate"] = type(section)().learning_rate
    return values


def _former_preset_values(config: Config, facts: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """By section and name, what an earlier version gave the settings that today's preset has changed.

    Settings do not record their preset, so the first of its changes, which no other preset shares, stands for it.
    """
    if fact_name(MARK_OF_THE_PRESETS) in facts:
        return {}
    chosen = flatten(config)
    values = {}
    for preset, formers in FORMER_PRESETS.items():
        today = flatten(make_config({"preset": preset}))
        first_change = next(iter(formers))
        if chosen[first_change] != today[first_change]:
            continue
        for key, former in formers.items():
            if chosen[key] == today[key]:
                section, setting = key.split(".")
                values[section, setting] = former
    return values

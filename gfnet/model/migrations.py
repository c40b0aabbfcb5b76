"""Reads model folders of formats 1 and 2. What is written here describes those formats, and so never changes."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

# The settings of its section that each view needed in order to predict.
SPEC_SETTINGS = {
    "encoder": (),
    "corpus": ("layer", "heads", "hidden_width", "output_width", "edge_weights", "places"),
    "word": ("width", "candidate", "steps", "window", "position_weights", "alpha", "places"),
    "sentence": ("width", "candidate", "position_weights", "bidirectional"),
    "lexical": ("ngrams",),
}
READS_VECTORS = ("encoder", "corpus", "sentence")

# How each tensor's name began, and how it begins now. Those that only training needed are left out.
RENAMED = {
    "encoder": {"normalise.": "normalise.", "heads.": "heads."},
    "corpus": {
        "words": "features.words",
        "idf": "features.idf",
        "degrees": "features.degrees",
        "first_values": "first_keywords",
        "second_values": "second_keywords",
        "normalise.": "normalise.",
        "first.": "gat.first_projection.",
        "first_attention.": "gat.first_layer.",
        "second.": "gat.second_projection.",
        "second_attention.": "gat.second_layer.",
        "head.": "gat.head.",
        "placed.": "gat.position_bias.",
    },
    "vote": {
        "vote.normalise.mean": "features.mean",
        "vote.keys": "keys",
        "vote.labels": "labels",
        "vote.sharpness": "sharpness",
    },
    "word": {
        "words": "features.words",
        "starts": "initial_states",
        "placed.": "gnn.position_vectors.",
        "cell.": "gnn.cell.",
        "readout.": "gnn.readout.",
        "head.": "gnn.head.",
    },
    "sentence": {
        "normalise.mean": "features.mean",
        "project.": "projection.",
        "gru.": "gru.",
        "readout.": "readout.",
        "head.": "head.",
    },
    "lexical": {"keys": "features.keys", "idf": "features.idf", "weight": "weight", "bias": "bias"},
}


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's manifest. `format_version` stays, since the other files are still in that format."""
    if fields["format_version"] == 1:
        fields = _from_format_1(fields)
    if fields["format_version"] <= 2:
        fields = _from_format_2(fields)
    return fields


def upgrade_tensors(component: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A view's tensors under today's names. The vote's were in the corpus view's file."""
    upgraded = {}
    for old, new in RENAMED[component].items():
        for name, tensor in tensors.items():
            if name.startswith(old):
                upgraded[new + name.removeprefix(old)] = tensor
    return upgraded


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Those models answer with the likeliest labels, and their files have no checksums."""
    shifts = [0.0] * len(fields["classes"])
    decision = {"objective": "accuracy", "shifts": shifts, "multilabel": fields["fusion"]["multilabel"]}
    return fields | {"checksums": None, "decision": decision}


def _from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Those models took what prediction needs from the settings that trained them, and from each view's shape."""
    config = fields["config"]
    views = {}
    for name in config["views"]:
        shape = fields["shapes"][name]
        spec = {"classes": shape["classes"], "terms": shape["terms"]}
        if name in READS_VECTORS:
            spec["widths"] = shape["widths"]
        views[name] = spec | {setting: config[name][setting] for setting in SPEC_SETTINGS[name]}

    vote = None
    if "corpus" in views and fields["shapes"]["corpus"]["documents"]:
        shape = fields["shapes"]["corpus"]
        vote = {name: shape[name] for name in ("classes", "widths", "multilabel")} | {"voters": shape["documents"]}

    pass_tokens = 2 * config["window"] * config["tuning" if config["tune"] else "training"]["batch_size"]
    if config["tuning"]["batch_tokens"] is not None:
        pass_tokens = min(pass_tokens, 4 * config["tuning"]["batch_tokens"])
    encoding = {
        "window": config["window"],
        "precision": config["precision"],
        "pass_tokens": pass_tokens,
        "sentences": "sentence" in views or vote is not None,
        "cache": config["cache"] and not config["tune"],
    }
    has_encoders = any(name in READS_VECTORS for name in views)
    return fields | {
        "encoders": len(config["encoders"]) if has_encoders else 0,
        "encoding": encoding,
        "views": views,
        "vote": vote,
        "words_per_call": 64 * config["training"]["batch_size"],
    }

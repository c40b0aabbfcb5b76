"""Every setting, with its default and its check, and the ways to override them. Imports no torch."""

from gfnet.config.fields import (
    BUILT_IN_VIEWS,
    WITHOUT_VECTORS,
    Candidate,
    Kernels,
    Language,
    Objective,
    register_view_name,
)
from gfnet.config.graph_sections import CorpusSettings, GatedSettings, GraphSettings, SentenceSettings, WordSettings
from gfnet.config.layers import changed_settings, config_from, make_config, merge, nest, parse_assignment, read_settings
from gfnet.config.scaling import SCALED_SECTIONS, default_parts, scale_to_parts, spreads_views
from gfnet.config.sections import (
    EncoderSettings,
    FusionSchedule,
    KernelSettings,
    LexicalSettings,
    NeighbourSettings,
    Schedule,
    Section,
    TuningSchedule,
)
from gfnet.config.settings import PASS_OVER_BATCH_TOKENS, Config, flatten

__all__ = [
    "BUILT_IN_VIEWS",
    "PASS_OVER_BATCH_TOKENS",
    "SCALED_SECTIONS",
    "WITHOUT_VECTORS",
    "Candidate",
    "Config",
    "CorpusSettings",
    "EncoderSettings",
    "FusionSchedule",
    "GatedSettings",
    "GraphSettings",
    "KernelSettings",
    "Kernels",
    "Language",
    "LexicalSettings",
    "NeighbourSettings",
    "Objective",
    "Schedule",
    "Section",
    "SentenceSettings",
    "TuningSchedule",
    "WordSettings",
    "changed_settings",
    "config_from",
    "default_parts",
    "flatten",
    "make_config",
    "merge",
    "nest",
    "parse_assignment",
    "read_settings",
    "register_view_name",
    "scale_to_parts",
    "spreads_views",
]

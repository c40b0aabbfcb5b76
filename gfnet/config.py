"""Every setting, with its default and its check. Presets and users' files only override these."""

from collections.abc import Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gfnet.errors import GfnetError


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
ViewName = Literal["encoder", "corpus", "lexical"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class GraphSettings(Section):
    keywords_per_document: Count = Field(5, description="A document nominates this many words, by TF-IDF")
    min_documents: Count = Field(2, description="A keyword occurs in at least this many documents")
    max_keywords: Count = Field(50_000, description="Past this, the most often nominated keywords are kept")
    window: int = Field(20, ge=2, description="Words in the sliding window of PMI")
    max_pmi_edges: Count | None = Field(16, description="A keyword hears its best PMI neighbours; `null` for all")


class CorpusSettings(Section):
    heads: Count = Field(8, description="Attention heads in each layer")
    hidden_width: Count = Field(32, description="Width of a head in the first layer, whose heads are joined")
    output_width: Count = Field(64, description="Width of a head in the second layer, whose heads are averaged")
    edge_weights: bool = Field(True, description="Add the log of TF-IDF and PMI to the attention scores")
    keyword_vectors: bool = Field(True, description="Add a learned vector to each keyword's features")
    batch_sends: bool = Field(False, description="A step's documents also send messages, unlike new ones")
    fanout: Count | None = Field(32, description="Documents, and keywords, sampled for a keyword; `null` for all")
    dropout: Share = Field(0.3, description="Dropout on node states")
    attention_dropout: Share = Field(0.1, description="Dropout on attention weights")
    link_dropout: Share = Field(0.5, description="Share of a document's keywords hidden in each step")


class EncoderSettings(Section):
    c: Positive = Field(0.01, description="Inverse L2 penalty of the logistic head on frozen vectors")


class LexicalSettings(Section):
    ngrams: int = Field(2, ge=1, le=3, description="Words in the longest n-gram")
    min_documents: Count = Field(2, description="An n-gram of several words occurs in at least this many documents")
    max_features: Count = Field(200_000, description="Past this, the n-grams in the most documents are kept")
    ngram_weight: Positive = Field(0.5, description="Weight of an n-gram of several words, beside a word's 1")
    balance: float = Field(0.5, ge=0, le=1, description="A class weighs its rarity to this power; 1 evens them out")
    c: Positive = Field(1.0, description="Inverse L2 penalty of the linear SVM")


class Schedule(Section):
    epochs: Count = Field(20, description="Passes over the labelled documents; the best on held-out data is kept")
    patience: Count = Field(8, description="Stop after this many epochs without a better held-out score")
    batch_size: Count = Field(256, description="Documents in a step, over all ranks; at most an eighth of them")
    learning_rate: Positive = Field(5e-3, description="Peak AdamW rate of the views")
    warmup: Share = Field(0.1, description="Share of the steps in which the rate rises")
    decay: bool = Field(True, description="After the warm-up, the rate falls linearly to zero")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's decay of weight matrices")
    epsilon: Positive = Field(1e-8, description="AdamW's epsilon")
    clip: Positive = Field(1.0, description="Largest gradient norm")


class TuningSchedule(Schedule):
    epochs: Count = 3
    batch_size: Count = 32
    learning_rate: Positive = 5e-4
    encoder_learning_rate: Positive = Field(3.5e-5, description="Peak rate of the encoders' top layers")
    layer_decay: float = Field(0.9, gt=0, le=1, description="Each layer's rate over that of the layer above")
    frozen: Share | None = Field(
        0.25, description="The embeddings and this share of the lowest layers stay fixed; `null` tunes everything"
    )
    batch_tokens: Count | None = Field(
        None, description="Tokens in a rank's micro-batch; `null` is 2,048 on a CPU and 8,192 on a GPU"
    )
    windows: Count = Field(2, description="Adjacent windows of a document that a step reads, placed at random")


class Config(Section):
    encoders: Annotated[tuple[Name, ...], BeforeValidator(_listed)] = Field(
        ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"),
        min_length=1,
        description="Hugging Face names or folders",
    )
    tune: bool = Field(False, description="Train the encoders jointly with the views that read them")
    views: Annotated[tuple[ViewName, ...], BeforeValidator(_listed)] = Field(
        ("encoder", "corpus", "lexical"), min_length=1, description="The views to fuse"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split, the weights, the order and the sampler")
    held_out: float = Field(0.1, gt=0, le=0.5, description="Share of each class held out, unless `--valid` is given")
    window: int = Field(512, ge=8, description="Most tokens in a window; an encoder's own limit also applies")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        "auto", description="The encoders' arithmetic; `auto` is bf16 where the hardware has it"
    )
    cache: bool = Field(True, description="Keep untuned encoders' vectors on disk in `train` and `evaluate`")
    zero: int = Field(2, ge=1, le=3, description="ZeRO stage under a distributed launcher")
    graph: GraphSettings = GraphSettings()
    encoder: EncoderSettings = EncoderSettings()
    corpus: CorpusSettings = CorpusSettings()
    lexical: LexicalSettings = LexicalSettings()
    training: Schedule = Schedule()
    tuning: TuningSchedule = TuningSchedule()

    @property
    def uses_encoders(self) -> bool:
        return self.views != ("lexical",)

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if len(set(self.views)) < len(self.views):
            raise ValueError("a view is named twice")
        if self.tune and not self.uses_encoders:
            raise ValueError("tune needs a view that reads the encoders")
        return self


def read_settings(file: Traversable) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise GfnetError(f"{file} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise GfnetError(f"{file} must hold `key: value` settings")
    return settings


def parse_assignment(assignment: str) -> dict[str, Any]:
    """`"corpus.heads=4"` gives `{"corpus": {"heads": 4}}`."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise GfnetError(f"expected key=value, not {assignment!r}")
    try:
        value = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise GfnetError(f"cannot read the value in {assignment!r}") from error
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def _merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = _merge(merged[key], value) if nested else value
    return merged


def make_config(*layers: Mapping[str, Any]) -> Config:
    """Later layers override earlier ones, and all override the preset that the key `preset` names."""
    settings = _merge(*layers)
    presets = {file.name.removesuffix(".yaml"): file for file in (files("gfnet") / "presets").iterdir()}
    preset = str(settings.pop("preset", "fast"))
    if preset not in presets:
        raise GfnetError(f"unknown preset {preset!r}; choose from {', '.join(sorted(presets))}")
    try:
        return Config.model_validate(_merge(read_settings(presets[preset]), settings))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            raise GfnetError(f"unknown setting {key}") from error
        where = f"setting {key}={fault['input']!r}" if key else "settings"
        raise GfnetError(f"bad {where}: {fault['msg'].removeprefix('Value error, ')}") from error

"""Every setting, with its default and its check. Presets and users' files only override these."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gfnet.errors import GfnetError


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    items = [value] if isinstance(value, PurePath) else value
    return (
        [str(item) if isinstance(item, PurePath) else item for item in items]
        if isinstance(items, list | tuple)
        else items
    )


def _with_text_keys(value: Any) -> Any:
    return {str(key): each for key, each in value.items()} if isinstance(value, Mapping) else value


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
Encoders = Annotated[tuple[Name, ...], BeforeValidator(_listed), Field(min_length=1)]
ViewNames = Annotated[tuple[Literal["encoder", "corpus", "word", "sentence", "lexical"], ...], BeforeValidator(_listed)]
Candidate = Literal["swiglu", "swiglu-unbounded", "tanh"]
ClassWeights = Annotated[dict[str, Positive] | Literal["balanced"] | None, BeforeValidator(_with_text_keys)]
Language = Literal["en", "zh", "other"]
Objective = Literal["accuracy", "macro-f1", "micro-f1"]
Kernels = Literal["auto", "triton", "numba", "reference"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class GraphSettings(Section):
    keywords_per_document: Count = Field(5, description="A document nominates this many words, by TF-IDF")
    min_documents: Count = Field(2, description="A keyword occurs in at least this many documents")
    max_keywords: Count = Field(50_000, description="Past this, the most often nominated keywords are kept")
    window: int = Field(20, ge=2, le=10_000, description="Words in the sliding window of PMI")
    keyword_edges: Literal["pmi", "similarity"] = Field(
        "pmi", description="What links keywords: PMI, or their vectors' cosine"
    )
    neighbours: Count | None = Field(16, description="A keyword hears this many of its best; `null` for all, with PMI")


class CorpusSettings(Section):
    layer: Literal["gat", "gcn"] = Field("gat", description="Attention, or a GCN's fixed symmetric weights")
    heads: Count = Field(8, description="Attention heads in each layer")
    hidden_width: Count = Field(32, description="Width of a head in the first layer, whose heads are joined")
    output_width: Count = Field(64, description="Width of a head in the second layer, whose heads are averaged")
    edge_weights: bool = Field(True, description="Add the log of TF-IDF and PMI to the attention scores")
    places: bool = Field(True, description="Learn a bias for how early in a document a keyword first occurs")
    voters: int = Field(50_000, ge=0, description="Most labelled documents that send their label to similar ones")
    keyword_vectors: bool = Field(True, description="Add a learned vector to each keyword's features")
    batch_sends: bool = Field(False, description="A step's documents also send messages, unlike new ones")
    fanout: Count | None = Field(32, description="Documents, and keywords, sampled for a keyword; `null` for all")
    page: Count = Field(16_384, description="A micro-batch samples from at most this many documents of its part")
    dropout: Share = Field(0.3, description="Dropout on node states")
    attention_dropout: Share = Field(0.1, description="Dropout on attention weights")
    link_dropout: Share = Field(0.5, description="Share of a document's keywords hidden in each step")


class GatedSettings(Section):
    width: Count = Field(96, description="Width of a node's state")
    candidate: Candidate = Field("swiglu", description="The GRU's candidate; `tanh` is a plain GRU")
    dropout: Share = Field(0.3, description="Dropout on the nodes' inputs and on the readout")
    batch_size: Count = Field(64, description="In place of a larger `training.batch_size`")
    learning_rate: Positive = Field(5e-3, description="In place of `training.learning_rate`")


class WordSettings(GatedSettings):
    steps: Count = Field(2, description="Gated steps, which share their weights")
    window: int = Field(3, ge=2, description="Words in the sliding window")
    position_weights: Literal["distance", "literal", "none"] = Field(
        "distance", description="What ρ is in eq. 1: the gap, or the first word's offset; `none` counts windows"
    )
    alpha: float = Field(0.0, ge=0, le=1, description="α of eq. 1; at 0.5 every pair weighs the same")
    places: bool = Field(True, description="Learn a vector for how early in a document a word first occurs")
    learned: bool = Field(True, description="Add a learned vector to each word's features")
    vectors: Name | None = Field(None, description="A GloVe or word2vec text file, in place of the encoders' features")
    min_documents: Count = Field(2, description="A word occurs in at least this many documents")
    max_words: Count = Field(30_000, description="Past this, the words in the most documents are kept")


class SentenceSettings(GatedSettings):
    learning_rate: Positive = 1.5e-3
    position_weights: bool = Field(True, description="Multiply an edge's cosine by both sentences' eq. 4")
    bidirectional: bool = Field(True, description="Read the sentences both ways; `false` takes one gated step")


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
    epochs: Count = Field(10, description="Passes over the labelled documents; held-out data chooses the one kept")
    patience: Count = Field(4, description="Stop after this many epochs without a better held-out score")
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
        None, description="Tokens in a rank's micro-batch; `null` is 2,048 on a CPU, and 256 for each GB of a GPU"
    )
    recompute: bool = Field(False, description="Activation checkpointing: trades time for memory")
    windows: Count = Field(2, description="Adjacent windows of a document that a step reads, placed at random")


class FusionSchedule(Schedule):
    train: ViewNames = Field((), description="Views that go on training through the fusion, with the others frozen")
    epochs: Count = 3
    learning_rate: Positive = 5e-4


PASS_OVER_BATCH_TOKENS = 4  # a call without gradient may read this many times `tuning.batch_tokens`
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BY_LANGUAGE: dict[Language, tuple[str, ...]] = {
    "zh": (MULTILINGUAL, "google-bert/bert-base-chinese"),
    "other": (MULTILINGUAL,),
}


class Config(Section):
    TUNED: ClassVar = ("encoder", "corpus")  # the views that train jointly with the encoders
    OF_THE_MACHINE: ClassVar = {"device", "kernels", "timeout_minutes"}  # no model or checkpoint records these

    encoders: Encoders = Field(
        ("sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"),
        description="Hugging Face names or folders",
    )
    encoders_by_language: dict[Language, Encoders] | None = Field(
        BY_LANGUAGE,
        description="What replaces `encoders` in other languages; `null` once you name `encoders`",
    )
    language: Language | None = Field(None, description="`en`, `zh` or `other`; `null` detects it")
    tune: bool = Field(False, description="Train the encoders jointly with the `encoder` and `corpus` views")
    views: ViewNames = Field(
        ("encoder", "corpus", "word", "sentence", "lexical"), min_length=1, description="The views to fuse"
    )
    seed: int = Field(0, ge=0, lt=2**31, description="Seeds the split, the weights, the order and the sampler")
    class_weights: ClassWeights = Field(None, description="`balanced`, or a weight for some classes, as `{spam: 3}`")
    optimize: Objective | Literal["auto"] = Field(
        "auto", description="The score that the answers aim at: `accuracy`, `macro-f1` or `micro-f1`"
    )
    as_classes: bool = Field(False, description="Train even if the labels look like measurements")
    held_out: float = Field(0.1, gt=0, le=0.5, description="Share of each class held out, unless `--valid` is given")
    refit: bool = Field(True, description="Fit again with the held-out rows, all but what tuning trained")
    folds: Count | None = Field(None, description="Most folds before a refit; `null` is 5, or 10 when F1 is the aim")
    window: int = Field(512, ge=8, description="Most tokens in a window; an encoder's own limit also applies")
    device: Annotated[Name, BeforeValidator(str)] = Field(
        "auto", description="A torch device, such as `cpu`, `cuda:1` or `mps`; `auto` is a GPU if CUDA finds one"
    )
    kernels: Kernels = Field("auto", description="`triton`, `numba` or `reference`; `auto` is the quickest that works")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = Field(
        "auto",
        description="The encoders' arithmetic; `auto` is bf16 where it is quick, else fp16 or int16",
    )
    cache: bool = Field(True, description="Keep untuned encoders' vectors on disk")
    parts: Count | None = Field(None, le=4096, description="Parts of the corpus graph; `null` is one for each rank")
    zero: int = Field(2, ge=1, le=3, description="ZeRO stage under a distributed launcher")
    deepspeed: Name | None = Field(None, description="Your own DeepSpeed JSON, under a distributed launcher")
    checkpoint_minutes: float = Field(5.0, ge=0, description="Longest time between checkpoints within an epoch")
    timeout_minutes: Positive = Field(10.0, description="A GPU rank that is silent for this long counts as lost")
    graph: GraphSettings = GraphSettings()
    encoder: EncoderSettings = EncoderSettings()
    corpus: CorpusSettings = CorpusSettings()
    word: WordSettings = WordSettings()
    sentence: SentenceSettings = SentenceSettings()
    lexical: LexicalSettings = LexicalSettings()
    training: Schedule = Schedule()
    tuning: TuningSchedule = TuningSchedule()
    fusion: FusionSchedule = FusionSchedule()

    @property
    def implementation(self) -> Literal["triton", "numba", "reference"] | None:
        """`kernels`, as the layers of `gfnet_kernels` take it."""
        return None if self.kernels == "auto" else self.kernels

    @property
    def encodes_documents(self) -> bool:
        return not {"word", "lexical"}.issuperset(self.views)

    @property
    def reads_sentences(self) -> bool:
        return "sentence" in self.views or ("corpus" in self.views and self.corpus.voters > 0)

    @property
    def refits(self) -> bool:
        """Training through the fusion needs every view on the same rows, and tuned views keep those of their fold."""
        return self.refit and not (self.tune and self.fusion.train)

    @property
    def pass_tokens(self) -> int:
        """The most that an encoder reads at once without gradient, so that a smaller batch shrinks that phase too."""
        most = 2 * self.window * (self.tuning if self.tune else self.training).batch_size
        return min(most, PASS_OVER_BATCH_TOKENS * (self.tuning.batch_tokens or most))

    def schedule_of(self, part: str) -> Schedule:
        """For a view on frozen vectors, for `tuning` or for `fusion`."""
        own = getattr(self, part)
        if isinstance(own, GatedSettings):
            return self.training.model_copy(
                update={"batch_size": min(own.batch_size, self.training.batch_size), "learning_rate": own.learning_rate}
            )
        return own if isinstance(own, Schedule) else self.training

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if len(set(self.views)) < len(self.views):
            raise ValueError("a view is named twice")
        if self.tune and not set(self.TUNED) & set(self.views):
            raise ValueError("tune needs the encoder or the corpus view")
        if not set(self.fusion.train) <= set(self.views) - {"lexical"}:
            raise ValueError("fusion.train must name views of the model, other than lexical")
        if self.graph.keyword_edges == "similarity" and self.graph.neighbours is None:
            raise ValueError("similarity edges need a number of graph.neighbours")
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
    return nest(key, value)


def nest(key: str, value: Any) -> dict[str, Any]:
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge(merged[key], value) if nested else value
    return merged


def flatten(config: Config) -> dict[str, Any]:
    """Each setting by its dotted name."""
    settings: dict[str, Any] = {}
    for key, value in config.model_dump(mode="json").items():
        nested = isinstance(getattr(config, key), Section)
        settings |= {f"{key}.{name}": each for name, each in value.items()} if nested else {key: value}
    return settings


def make_config(*layers: Mapping[str, Any]) -> Config:
    """Later layers override earlier ones, and all override the preset that the key `preset` names."""
    settings = merge(*layers)
    presets = {file.name.removesuffix(".yaml"): file for file in (files("gfnet") / "presets").iterdir()}
    preset = str(settings.pop("preset", "fast"))
    if preset not in presets:
        raise GfnetError(f"unknown preset {preset!r}; choose from {', '.join(sorted(presets))}")
    if "encoders" in settings:  # they were chosen for this corpus, whatever its language
        settings.setdefault("encoders_by_language", None)
    try:
        return Config.model_validate(merge(read_settings(presets[preset]), settings))
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            alike = "".join(f"; did you mean {name}?" for name in get_close_matches(key, flatten(Config()), 1))
            raise GfnetError(f"unknown setting {key}{alike}") from error
        where = f"setting {key}={fault['input']!r}" if key else "settings"
        raise GfnetError(f"bad {where}: {fault['msg'].removeprefix('Value error, ')}") from error


def config_from(
    file: Mapping[str, Any], named: Mapping[str, Any], epochs: int | None, others: Sequence[Mapping[str, Any]]
) -> Config:
    """From weakest to strongest: the preset, a file, the named options that are not None, and any others."""
    layers = [file, {name: value for name, value in named.items() if value is not None}]
    if epochs is not None:
        layers.append({"tuning" if make_config(*layers, *others).tune else "training": {"epochs": epochs}})
    return make_config(*layers, *others)

"""`Config`: every setting of a run. Presets and users' files only override its defaults."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gfnet.config.fields import (
    BUILT_IN_VIEWS,
    KEEP_DOCUMENTS,
    SOLVED_VIEWS,
    WITHOUT_VECTORS,
    ClassWeights,
    Count,
    Encoders,
    Kernels,
    Language,
    Name,
    Objective,
    Positive,
    ViewNames,
)
from gfnet.config.graph_sections import CorpusSettings, GatedSettings, GraphSettings, SentenceSettings, WordSettings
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

PASS_OVER_BATCH_TOKENS = 4  # a call without gradient may read this many times `tuning.batch_tokens`
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BY_LANGUAGE: dict[Language, tuple[str, ...]] = {
    "zh": (MULTILINGUAL, "google-bert/bert-base-chinese"),
    "other": (MULTILINGUAL,),
}


class Config(Section):
    """Every setting of a run, checked and immutable. Build one with `make_config`, which applies a preset."""

    TUNED: ClassVar = ("encoder", "corpus")  # the views that train jointly with the encoders
    GATED: ClassVar = ("word", "sentence")  # the views with a learning rate and a batch size of their own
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
    views: ViewNames = Field(BUILT_IN_VIEWS, min_length=1, description="The views to fuse, as far as the corpus allows")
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
        description=(
            "The encoders' arithmetic: `fp32`, `bf16` or `fp16`; `auto` is bf16 where it is quick, else fp16 or int16"
        ),
    )
    cache: bool = Field(True, description="Keep untuned encoders' vectors on disk")
    parts: Count | None = Field(
        None, le=4096, description="Parts of the corpus graph; `null` is one for each rank that shares its steps"
    )
    spread: bool | None = Field(
        None, description="All ranks share each step of a view on frozen vectors; `null` is on a large corpus only"
    )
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
    kernel: KernelSettings = KernelSettings()
    neighbours: NeighbourSettings = NeighbourSettings()
    training: Schedule = Schedule()
    tuning: TuningSchedule = TuningSchedule()
    fusion: FusionSchedule = FusionSchedule()

    @property
    def implementation(self) -> Literal["triton", "numba", "reference"] | None:
        """The `kernels` setting as the layers of `gfnet_kernels` take it, with None for `auto`."""
        if self.kernels == "auto":
            return None
        return self.kernels

    @property
    def encodes_documents(self) -> bool:
        """Whether any view may read the encoders' vectors of whole documents or sentences."""
        return any(view not in WITHOUT_VECTORS for view in self.views)

    @property
    def reads_sentences(self) -> bool:
        """Whether sentence vectors are needed, by the `sentence` view or for the documents' summaries."""
        has_vote = "corpus" in self.views and self.corpus.voters > 0
        return has_vote or any(view in self.views for view in ("sentence", *KEEP_DOCUMENTS))

    @property
    def refits(self) -> bool:
        """Whether the views are fitted again on all rows, once the fusion is known."""
        if self.tune and self.fusion.train:
            # Training through the fusion needs every view on the same rows, and tuned views keep those of their fold.
            return False
        return self.refit

    @property
    def pass_tokens(self) -> int:
        """The most tokens that an encoder reads at once without gradient. A smaller batch size lowers it too."""
        schedule = self.tuning if self.tune else self.training
        tokens = 2 * self.window * schedule.batch_size
        if self.tuning.batch_tokens is None:
            return tokens
        return min(tokens, PASS_OVER_BATCH_TOKENS * self.tuning.batch_tokens)

    def schedule_of(self, name: str) -> Schedule:
        """The schedule on which one part of the model trains.

        Args:
            name: `"tuning"`, `"fusion"`, or a view that trains on frozen vectors. A view follows the `training`
                schedule, but for a learning rate and a smaller batch size in its section, if it has one.
        """
        section = getattr(self, name, None)
        if isinstance(section, Schedule):
            return section
        if isinstance(section, GatedSettings):
            batch_size = min(section.batch_size, self.training.batch_size)
            return self.training.model_copy(update={"batch_size": batch_size, "learning_rate": section.learning_rate})
        return self.training

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        if len(set(self.views)) < len(self.views):
            raise ValueError("a view is named twice")
        if self.tune and not set(self.TUNED) & set(self.views):
            raise ValueError("tune needs the encoder or the corpus view")
        if not set(self.fusion.train) <= set(self.views) - set(SOLVED_VIEWS):
            raise ValueError(f"fusion.train must name views of the model, other than {', '.join(SOLVED_VIEWS)}")
        if self.graph.keyword_edges == "similarity" and self.graph.neighbours is None:
            raise ValueError("similarity edges need a number of graph.neighbours")
        return self


def flatten(config: Config) -> dict[str, Any]:
    """Each setting's JSON value, by its dotted name, such as `corpus.heads`."""
    settings: dict[str, Any] = {}
    for key, value in config.model_dump(mode="json").items():
        if isinstance(getattr(config, key), Section):
            for name, nested_value in value.items():
                settings[f"{key}.{name}"] = nested_value
        else:
            settings[key] = value
    return settings

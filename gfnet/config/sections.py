"""The nested sections of the settings, such as `lexical` and `training`, with each setting's default and check."""

from pydantic import BaseModel, ConfigDict, Field

from gfnet.config.fields import Count, Positive, Share, ViewNames


class Section(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EncoderSettings(Section):
    """The `encoder` view: a linear head on the encoders' vector of a document."""

    c: Positive = Field(0.01, description="Inverse L2 penalty of the logistic head on frozen vectors")


class KernelSettings(Section):
    """The `kernel` view: ridge regression with a Gaussian kernel on the encoders' vectors."""

    sharpness: Positive = Field(1.5, description="The kernel is exp(sharpness × (cosine − 1)); `neighbours` shares it")
    penalty: float = Field(0.2, ge=0.01, description="The ridge's penalty")
    documents: Count = Field(32_768, description="Most labelled documents that it learns from and keeps a vector of")


class NeighbourSettings(Section):
    """The `neighbours` view: labels flow to unlabelled documents from similar ones, and a regression fits all."""

    count: Count = Field(15, description="An unlabelled document listens to this many of its nearest")
    rounds: int = Field(6, ge=0, description="Rounds of listening; at 0 the graph is not used")
    penalty: float = Field(1.0, ge=0.01, description="The ridge's penalty")
    documents: int = Field(
        32_768, ge=2, description="Most documents in the graph, labelled or not, each kept as a vector"
    )


class LexicalSettings(Section):
    """The `lexical` view: linear SVMs on the TF-IDF of n-grams."""

    ngrams: int = Field(2, ge=1, le=3, description="Words in the longest n-gram")
    min_documents: Count = Field(2, description="An n-gram of several words occurs in at least this many documents")
    max_features: Count = Field(200_000, description="Past this, the n-grams in the most documents are kept")
    ngram_weight: Positive = Field(0.5, description="Weight of an n-gram of several words, beside a word's 1")
    places: bool = Field(True, description="An n-gram counts for more the earlier in a document it stands")
    as_estimates: bool = Field(True, description="Read a score as an estimate of a probability, and not as a logit")
    balance: float = Field(0.5, ge=0, le=1, description="A class weighs its rarity to this power; 1 evens them out")
    c: Positive = Field(1.0, description="Inverse L2 penalty of the linear SVM")


class Schedule(Section):
    """How long and how fast a network trains, with AdamW."""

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
    """The schedule on which the encoders train, jointly with the views in `Config.TUNED`."""

    epochs: Count = 3
    batch_size: Count = Field(32, description="As `training.batch_size`; unless you set it, it grows with `parts`")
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
    """The schedule on which views go on training against the fused loss."""

    train: ViewNames = Field((), description="Views that go on training through the fusion, with the others frozen")
    epochs: Count = 3
    learning_rate: Positive = 5e-4

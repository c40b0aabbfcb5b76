"""The nested sections of the settings, such as `corpus` and `training`, with each setting's default and check."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from gfnet.config.fields import Candidate, Count, Name, Positive, Share, ViewNames


class Section(BaseModel):
    """A group of settings. It is immutable, and refuses unknown keys, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class GraphSettings(Section):
    """How the corpus graph chooses its keywords and links them."""

    keywords_per_document: Count = Field(5, description="A document nominates this many words, by TF-IDF")
    min_documents: Count = Field(2, description="A keyword occurs in at least this many documents")
    max_keywords: Count = Field(50_000, description="Past this, the most often nominated keywords are kept")
    window: int = Field(20, ge=2, le=10_000, description="Words in the sliding window of PMI")
    keyword_edges: Literal["pmi", "similarity"] = Field(
        "pmi", description="What links keywords: PMI, or their vectors' cosine"
    )
    neighbours: Count | None = Field(
        16, description="A keyword receives from this many of its best; `null` for all, with PMI"
    )


class CorpusSettings(Section):
    """The `corpus` view: a two-layer GAT over documents and keywords."""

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
    neighbour_dropout: Share = Field(
        0.875, description="Share of the nodes that send nothing to keywords in a step, unless `fanout` is `null`"
    )
    link_dropout: Share = Field(0.5, description="Share of a document's keywords hidden in each step")


class GatedSettings(Section):
    """What the `word` and `sentence` views, both gated graph networks, have in common."""

    width: Count = Field(96, description="Width of a node's state")
    candidate: Candidate = Field("swiglu", description="The GRU's candidate; `tanh` is a plain GRU")
    dropout: Share = Field(0.3, description="Dropout on the nodes' inputs and on the readout")
    batch_size: Count = Field(64, description="In place of a larger `training.batch_size`")
    learning_rate: Positive = Field(
        5e-3, description="Peak AdamW rate; a `training.learning_rate` that you set replaces this default"
    )


class WordSettings(GatedSettings):
    """The `word` view: a gated graph network over a document's words."""

    steps: Count = Field(1, description="Gated steps, which share their weights")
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
    """The `sentence` view: a gated graph network over a document's sentences."""

    learning_rate: Positive = 1.5e-3
    position_weights: bool = Field(True, description="Multiply an edge's cosine by both sentences' eq. 4")
    bidirectional: bool = Field(True, description="Read the sentences both ways; `false` takes one gated step")


class EncoderSettings(Section):
    """The `encoder` view: a linear head on the encoders' vector of a document."""

    c: Positive = Field(0.01, description="Inverse L2 penalty of the logistic head on frozen vectors")


class LexicalSettings(Section):
    """The `lexical` view: linear SVMs on the TF-IDF of n-grams."""

    ngrams: int = Field(2, ge=1, le=3, description="Words in the longest n-gram")
    min_documents: Count = Field(2, description="An n-gram of several words occurs in at least this many documents")
    max_features: Count = Field(200_000, description="Past this, the n-grams in the most documents are kept")
    ngram_weight: Positive = Field(0.5, description="Weight of an n-gram of several words, beside a word's 1")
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

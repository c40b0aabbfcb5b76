"""The sections of the settings for the three graphs: the corpus's, and each document's words and sentences."""

from typing import Literal

from pydantic import Field

from gfnet.config.fields import Candidate, Count, Language, Name, Positive, Share
from gfnet.config.sections import Section


class GraphSettings(Section):
    """How the corpus graph chooses its keywords and links them."""

    keywords_per_document: Count = Field(5, description="A document nominates this many words, by TF-IDF")
    min_documents: Count = Field(2, description="A keyword occurs in at least this many documents")
    max_keywords: Count = Field(50_000, description="Past this, the most often nominated keywords are kept")
    tfidf_norm: Literal["l2", "l1"] = Field(
        "l2", description="A document's TF-IDF weights have unit length, or with `l1` add up to its self-loop's 1"
    )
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
    gains: tuple[Positive, Positive] | None = Field(
        None, description="The two layers start out scaling their inputs by these; `null` is torch's own start"
    )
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
    readout_width: Count | None = Field(
        None, description="Width of a document's vector; `null` is `width` for words, and twice that for sentences"
    )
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
    vectors: Name | None = Field(
        None, description="In place of the encoders' features: a GloVe or word2vec text file, or a Model2Vec model"
    )
    english_vectors: Name | None = Field(
        None, description="The default of `vectors` if `language` is `en`, which is detected unless you name `encoders`"
    )
    min_documents: Count = Field(2, description="A word occurs in at least this many documents")
    max_words: Count = Field(30_000, description="Past this, the words in the most documents are kept")

    def vectors_for(self, language: Language | None) -> str | None:
        """The source of static word vectors for a corpus in that language, or None if the encoders give them."""
        if self.vectors is None and language == "en":
            return self.english_vectors
        return self.vectors


class SentenceSettings(GatedSettings):
    """The `sentence` view: a gated graph network over a document's sentences."""

    learning_rate: Positive = 1.5e-3
    position_weights: bool = Field(True, description="Multiply an edge's cosine by both sentences' eq. 4")
    bidirectional: bool = Field(True, description="Read the sentences both ways; `false` takes one gated step")

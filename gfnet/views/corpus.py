"""The corpus view: a two-layer GAT on the document–keyword graph.

A document receives only from itself and its keywords, so all that it needs of the corpus is each
keyword's projection in each layer. Training computes those from a sample of the keywords'
neighbours. Its export computes them from the whole graph, and the network that predicts looks them up.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from gfnet.config import Config
from gfnet.features.base import Array
from gfnet.features.documents import Documents
from gfnet.features.keyword_links import CorpusBatch, CorpusFeatures, CorpusSpec, KeywordLinks, Subgraph
from gfnet.features.normalise import standardise
from gfnet.graphs.bank import Normalise
from gfnet.graphs.corpus import CorpusGraph, build_corpus_graph
from gfnet.graphs.local import LocalGraph
from gfnet.graphs.padding import capacity_for, pad_indices, pad_subgraph
from gfnet.graphs.sampler import NOBODY, KeywordSampler
from gfnet.graphs.similarity import nearest_keywords
from gfnet.progress import log
from gfnet.views.base import Network, Output, SamplingContext, TrainingModule, ViewType
from gfnet.views.exact_pass import exact_pass
from gfnet.views.gat import KeywordProjections, Messages, TwoLayerGAT
from gfnet.views.layers import quickest_linear, zero_embedding
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation


class CorpusNetwork(Network):
    """Looks the keywords' projections up in two tables."""

    term_tensors = ("first_keywords", "second_keywords")
    first_keywords: Tensor
    second_keywords: Tensor

    def __init__(self, spec: CorpusSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.normalise = Normalise(spec.widths)
        self.gat = TwoLayerGAT(spec, implementation)
        self.register_buffer("first_keywords", torch.empty(spec.terms, spec.heads * spec.hidden_width))
        self.register_buffer("second_keywords", torch.empty(spec.terms, spec.heads * spec.output_width))

    def forward(self, batch: CorpusBatch, vectors: Tensor) -> Output:
        return self.gat(self.normalise(vectors), self._keywords(batch), batch)

    def attention(self, batch: CorpusBatch, vectors: Tensor) -> Tensor:
        return self.gat.keyword_attention(self.normalise(vectors), self._keywords(batch), batch)

    def _keywords(self, batch: CorpusBatch) -> KeywordProjections:
        return KeywordProjections(
            self.first_keywords.index_select(0, batch.keywords), self.second_keywords.index_select(0, batch.keywords)
        )


class CorpusTrainingBatch(NamedTuple):
    documents: CorpusBatch  # the documents receive from their keywords
    neighbourhood: Subgraph  # and those from the nodes below, in this order
    keywords: Array  # their rows among all keywords, with the documents' own first
    banked: Array  # other documents, by their positions in the bank; with `batch_sends`, the batch's come before


@register_view("corpus")
class CorpusTraining(TrainingModule):
    """Samples the neighbours of a batch's keywords from one shard of the corpus graph."""

    view_type = ViewType(CorpusSpec, CorpusFeatures, CorpusNetwork)
    can_pad = True
    features: CorpusFeatures
    pretrained: Tensor  # [keywords, width] the encoders' vectors of the keywords

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        self.settings = settings = config.corpus
        graph, pretrained = _build_graph(config, data)
        self.local_graph = LocalGraph.of(graph, data.partition, settings.edge_weights, data.ranks)
        self.bank = data.bank

        spec = CorpusSpec(
            classes=data.classes,
            terms=len(graph.keywords),
            widths=data.widths,
            layer=settings.layer,
            heads=settings.heads,
            hidden_width=settings.hidden_width,
            output_width=settings.output_width,
            edge_weights=settings.edge_weights,
            places=settings.places,
            tfidf_norm=graph.keywords.norm,
        )
        keywords = graph.keywords
        self.features = CorpusFeatures(spec, keywords.words, keywords.idf, self.local_graph.keyword_degrees())
        self.rows = data.labelled
        pieces = (self.features.links(data.documents.words.take(rows)) for rows in data.labelled_chunks())
        self.links = KeywordLinks.stored(pieces, data.store)

        # Most of a step is the projections, on thousands of nodes.
        linear = quickest_linear(sum(data.widths), self.device, config.precision)
        self.gat = TwoLayerGAT(spec, config.implementation, settings.dropout, settings.attention_dropout, linear)
        if settings.gains is not None:
            self.gat.initialise(*settings.gains)
        self.normalise = Normalise(data.widths)
        self.normalise.mean.copy_(data.bank.normalise.mean)
        self.register_buffer("pretrained", pretrained, persistent=False)
        self.keyword_vectors = None
        if settings.keyword_vectors and spec.terms:
            self.keyword_vectors = zero_embedding(spec.terms, spec.heads * spec.hidden_width)

    def collate(self, documents: Documents, context: SamplingContext) -> CorpusTrainingBatch:
        settings = self.settings
        links = self.links.take(np.searchsorted(self.rows, context.rows))
        batch = self.features.batch(links, settings.link_dropout, context.rng)

        shards = self.local_graph.shards[context.part]
        shard = shards[context.rng.integers(len(shards))]
        position_of = self.local_graph.partition.position_of
        if settings.batch_sends:
            sending = position_of[context.rows] - shard.positions.start
            excluded = NOBODY
        else:  # like new documents, those of the step only receive
            sending = NOBODY
            excluded = position_of[context.step_rows] - shard.positions.start
        sampler = KeywordSampler(
            self.local_graph.graph, settings.edge_weights, settings.fanout, settings.neighbour_dropout
        )
        sample = sampler.sample(shard.edges, batch.keywords, context.rng, sending, excluded)

        banked = sample.documents[len(sending) :]
        degrees = [self.features.degrees[sample.keywords], batch.graph.degrees[: len(sending)], shard.degrees[banked]]
        neighbourhood = Subgraph.of(
            len(batch.keywords), np.concatenate(degrees), sample.from_keywords, sample.from_documents, backward=True
        )
        return CorpusTrainingBatch(batch, neighbourhood, sample.keywords, shard.positions.start + banked)

    def pad(self, batch: CorpusTrainingBatch) -> CorpusTrainingBatch:
        links = batch.documents
        documents = links.graph.plan.num_targets
        own = pad_indices(links.keywords)
        bands = pad_indices(links.bands)
        graph = pad_subgraph(
            links.graph, [documents, len(links.keywords)], [documents, len(own)], documents + len(bands)
        )

        others = batch.keywords[len(links.keywords) :]
        sending = documents if self.settings.batch_sends else 0
        sizes = [len(links.keywords), len(others), sending, len(batch.banked)]
        capacities = [len(own), capacity_for(len(others)), sending, capacity_for(len(batch.banked))]
        neighbourhood = pad_subgraph(
            batch.neighbourhood, sizes, capacities, capacity_for(len(batch.neighbourhood.bias))
        )
        keywords = np.concatenate([own, pad_indices(others)])
        return CorpusTrainingBatch(CorpusBatch(graph, own, bands), neighbourhood, keywords, pad_indices(batch.banked))

    def forward(self, batch: CorpusTrainingBatch, vectors: Tensor) -> Output:
        documents = self.normalise(vectors)
        neighbours = self.bank.vectors.index_select(0, batch.banked)
        if self.settings.batch_sends:
            neighbours = torch.cat([documents, neighbours])

        first = self.project_keywords(batch.keywords)
        nodes = torch.cat([first, self.gat.first_projection(neighbours)])
        hidden = self.gat.first_layer(nodes, batch.neighbourhood)
        keywords = KeywordProjections(first[: hidden.size(0)], self.gat.between_layers(hidden))
        return self.gat(documents, keywords, batch.documents)

    def project_keywords(self, keywords: Tensor) -> Tensor:
        """z of those keywords in the first layer."""
        projected = self.gat.first_projection(self.pretrained.index_select(0, keywords))
        if self.keyword_vectors is None:
            return projected
        return projected + self.keyword_vectors(keywords)

    def final_weights(self) -> dict[str, Tensor]:
        first = self.project_keywords(torch.arange(self.features.spec.terms, device=self.device))
        degrees = torch.from_numpy(self.features.degrees).to(self.device)
        graph = self.local_graph
        pieces = self._all_edges(first, degrees)
        hidden = exact_pass(self.gat.first_layer, first, degrees, pieces, graph.weighted, graph.ranks)
        return {
            "first_keywords": first,
            "second_keywords": self.gat.between_layers(hidden),
            **self.normalise.state_dict(prefix="normalise."),
            **self.gat.state_dict(prefix="gat."),
        }

    def _all_edges(self, keywords: Tensor, degrees: Tensor) -> Iterator[tuple[csr_array, Messages]]:
        """This rank's share of the edges that enter keywords, with what their sources send in the first layer."""
        layer = self.gat.first_layer
        if self.local_graph.ranks.rank == 0:  # every rank has these edges, and they count once
            self_loops = eye_array(len(keywords), dtype=np.float32, format="csr")
            yield self.local_graph.graph.from_keywords + self_loops, layer.message(keywords, degrees)
        for shard in self.local_graph.owned_shards():
            documents = self.gat.first_projection(self.bank.vectors[shard.positions])
            yield shard.edges, layer.message(documents, torch.from_numpy(shard.degrees).to(self.device))


def _build_graph(config: Config, data: TrainingSet) -> tuple[CorpusGraph, Tensor]:
    """This rank's shards of the corpus graph, and the keywords' normalised vectors."""
    settings = config.graph
    shards = [data.partition.rows[shard] for shard in data.partition.all_shards]
    graph = build_corpus_graph(data.corpus, settings, shards)

    words = [data.corpus.vocabulary.words[number] for number in graph.keywords.words]
    vectors = torch.from_numpy(standardise(*data.encode_words(words))).to(data.ranks.device)
    if settings.keyword_edges == "similarity" and settings.neighbours:
        graph = replace(graph, from_keywords=nearest_keywords(vectors, settings.neighbours))

    counts = len(graph.keywords), graph.frequency.sum(), graph.from_keywords.nnz
    log.info("corpus graph: {:,} keywords, {:,} TF-IDF edges, {:,} keyword edges".format(*counts))
    return graph, vectors

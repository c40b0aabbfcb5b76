"""The corpus view: two GAT layers on the document–keyword graph (deep fusion, eqs. 8–10).

A document hears only itself and its keywords, so all that it needs of the corpus is the value that
each keyword sends in each layer. Training computes those values from a sampled block. `refresh`
computes them from the whole graph and stores them, and new documents read the stored ones.

A second head is the `Vote` of similar documents, which joins once the GAT is trained.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.corpus.keywords import Keywords
from gfnet.graphs.corpus import CorpusGraph, build_corpus_graph
from gfnet.graphs.sampler import Block, document_block, keyword_block
from gfnet.graphs.similarity import nearest_keywords
from gfnet.progress import log
from gfnet.views.base import PLACE_BANDS, Documents, Draw, Output, Shape, TrainingSet, View, place_bands
from gfnet.views.layers import Attention, Convolution, Wiring
from gfnet.views.normalise import Normalise
from gfnet.views.vote import Vote
from gfnet_kernels.dropout import Dropout

PLACE_SCALE = 10  # a bias of a few units must be within reach of a few hundred small steps


@dataclass(frozen=True)
class Neighbours:
    """What the view needs only while it trains."""

    graph: CorpusGraph
    keyword_features: Tensor
    bank: Tensor
    document_degrees: Tensor

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # a copy of the view must still see the bank's updates


def _degrees(weighted: bool, *matrices: csr_array) -> Tensor:
    """Of each row, with its self-loop."""
    sums = [matrix.sum(1) if weighted else (matrix > 0).sum(1) for matrix in matrices]
    return torch.tensor(1 + sum(sums), dtype=torch.float32)


class CorpusView(View):
    words: Tensor
    idf: Tensor
    degrees: Tensor
    first_values: Tensor
    second_values: Tensor
    neighbours: Neighbours

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = settings = config.corpus
        hidden, output = settings.heads * settings.hidden_width, settings.heads * settings.output_width
        layer = Attention if settings.layer == "gat" else Convolution
        self.normalise = Normalise(shape.widths)
        self.drop = Dropout(settings.dropout)
        self.first = nn.Linear(sum(shape.widths), hidden)
        self.first_attention = layer(settings.heads, settings.hidden_width, settings.attention_dropout)
        self.second = nn.Linear(hidden, output)
        self.second_attention = layer(settings.heads, settings.output_width, settings.attention_dropout)
        self.head = nn.Linear(settings.output_width, shape.classes)
        self.vote = Vote(shape) if shape.documents else None
        self.learned = self.placed = None
        if settings.places:
            self.placed = nn.Embedding.from_pretrained(torch.zeros(PLACE_BANDS, 1), freeze=False)
        if settings.keyword_vectors and shape.terms:
            self.learned = nn.Embedding.from_pretrained(torch.zeros(shape.terms, hidden), freeze=False)
        self.register_buffer("words", torch.zeros(shape.terms, dtype=torch.int64))
        self.register_buffer("idf", torch.zeros(shape.terms))
        self.register_buffer("degrees", torch.zeros(shape.terms))
        self.register_buffer("first_values", torch.zeros(shape.terms, hidden))
        self.register_buffer("second_values", torch.zeros(shape.terms, output))

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        graph = build_corpus_graph(data.documents.words, data.vocabulary, config.graph)
        features = Normalise.standard(*data.encode([data.vocabulary.words[word] for word in graph.keywords.words]))
        if config.graph.keyword_edges == "similarity" and config.graph.neighbours:
            graph = replace(graph, from_keywords=nearest_keywords(features, config.graph.neighbours))
        counts = len(graph.keywords), graph.from_documents.nnz, graph.from_keywords.nnz
        log.info("corpus graph: {:,} keywords, {:,} TF-IDF edges, {:,} keyword edges".format(*counts))
        view = cls(config, replace(data.shape, terms=len(graph.keywords)))
        view.words.copy_(torch.from_numpy(graph.keywords.words))
        view.idf.copy_(torch.from_numpy(graph.keywords.idf))
        view.normalise.fit(data.documents.vectors)
        view.degrees.copy_(_degrees(config.corpus.edge_weights, graph.from_documents, graph.from_keywords))
        degrees = _degrees(config.corpus.edge_weights, graph.from_documents.T).to(features.device)
        view.neighbours = Neighbours(graph, features, data.documents.vectors, degrees)
        return view

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        settings = self.settings
        keywords = Keywords(self.words.numpy(force=True), self.idf.numpy(force=True))
        links = keywords.links(documents.words)
        block = document_block(links, settings.edge_weights, settings.link_dropout, draw.rng if draw else None)
        inputs = self.normalise(documents.vectors)
        if draw is None:
            first, second = self.first_values[block.keywords], self.second_values[block.keywords]
        else:
            sampled = keyword_block(
                self.neighbours.graph,
                block.keywords,
                settings.edge_weights,
                fanout=settings.fanout,
                rng=draw.rng,
                leading=draw.rows,
                silent=None if settings.batch_sends else draw.step_rows,
            )
            first, second = self._keyword_values(sampled, inputs)

        wiring = Wiring.of(block, _degrees(settings.edge_weights, links).to(inputs), self.degrees[block.keywords])
        if self.placed is not None:
            bands = place_bands(
                keywords.first_places(documents.words)[block.edges.entries[len(inputs) :]], inputs.device
            )
            earliness = functional.pad(PLACE_SCALE * self.placed(bands)[:, 0], (len(inputs), 0))  # self-loops lead
            wiring = wiring._replace(bias=wiring.bias + earliness)
        own = self._second_values(torch.cat([self.first(self.drop(inputs)), first]), wiring)
        vector = self.second_attention(torch.cat([own, second]), wiring).mean(1)
        heads = [self.head(self.drop(vector))]
        if self.vote is not None and draw is None:
            heads.append(self.vote(documents.sentences))
        return Output(torch.stack(heads, dim=1), vector)

    def finish(self, data: TrainingSet) -> None:
        """Past the limit, voters are taken evenly from the rows sorted by class."""
        if count := min(self.settings.voters, len(data.labelled)):
            by_class = data.labelled[np.argsort(data.labels[data.labelled], kind="stable")]
            rows = by_class[np.arange(count) * len(by_class) // count]
            self.shape = replace(self.shape, documents=count)
            self.vote = Vote(self.shape).to(self.words.device)
            self.vote.fit(data.documents.sentences.take(rows), data.documents.vectors[rows], data.labels[rows])

    @torch.no_grad()
    def refresh(self) -> None:
        block = keyword_block(self.neighbours.graph, np.arange(self.shape.terms), self.settings.edge_weights)
        self.first_values, self.second_values = self._keyword_values(block, self.neighbours.bank[:0])

    def _second_values(self, first_values: Tensor, wiring: Wiring) -> Tensor:
        hidden = functional.elu(self.first_attention(first_values, wiring).flatten(1))
        return self.second(self.drop(hidden))

    def _keyword_values(self, block: Block, leading: Tensor) -> tuple[Tensor, Tensor]:
        """What the block's targets send in each layer. Documents after `leading` come from the bank."""
        keywords = torch.from_numpy(block.keywords).to(leading.device)
        first = self.first(self.neighbours.keyword_features[keywords])
        if self.learned is not None:
            first = first + self.learned(keywords)
        stored = self.normalise(self.neighbours.bank[block.documents[len(leading) :]])
        nodes = torch.cat([first, self.first(torch.cat([leading, stored]))])
        wiring = Wiring.of(block, self.degrees[keywords], self.neighbours.document_degrees[block.documents])
        return first[: block.targets], self._second_values(nodes, wiring)

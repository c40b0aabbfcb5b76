"""The corpus view: two GAT layers on the document–keyword graph (deep fusion, eqs. 8–10).

A document hears only itself and its keywords, so all that it needs of the corpus is the value that
each keyword sends in each layer. Training computes those values from a sampled block. `refresh`
computes them from the whole graph and stores them, and new documents read the stored ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.corpus.keywords import Keywords
from gfnet.graphs.corpus import CorpusGraph, build_corpus_graph
from gfnet.graphs.sampler import Block, document_block, keyword_block
from gfnet.progress import log
from gfnet.views.base import Documents, Draw, Output, Shape, TrainingSet, View
from gfnet.views.normalise import Normalise
from gfnet_kernels import Graph, graph_attention


class Wiring(NamedTuple):
    graph: Graph
    bias: Tensor

    @classmethod
    def of(cls, block: Block, device: torch.device) -> "Wiring":
        edge_index = torch.from_numpy(np.stack(block.edges[:2])).to(device)
        graph = Graph.from_edge_index(edge_index, (len(block.keywords) + len(block.documents), block.targets))
        return cls(graph, torch.from_numpy(block.edges.bias).to(device, torch.float32))


class Attention(nn.Module):
    """Projected nodes [sources, H·D] to [targets, H, D]. The targets are the first sources."""

    def __init__(self, heads: int, width: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.source = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)
        self.target = nn.Parameter(torch.randn(heads, width) * 0.1 / width**0.5)

    def forward(self, nodes: Tensor, wiring: Wiring) -> Tensor:
        values = nodes.unflatten(1, (self.heads, -1))
        source_scores = (values * self.source).sum(-1)
        target_scores = (values[: wiring.graph.num_targets] * self.target).sum(-1)
        return graph_attention(values, source_scores, target_scores, *wiring, dropout=self.dropout * self.training)


@dataclass(frozen=True)
class Neighbours:
    """What the view needs only while it trains."""

    graph: CorpusGraph
    keyword_features: Tensor
    bank: Tensor

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # a copy of the view must still see the bank's updates


class CorpusView(View):
    words: Tensor
    idf: Tensor
    first_values: Tensor
    second_values: Tensor
    neighbours: Neighbours

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = settings = config.corpus
        hidden, output = settings.heads * settings.hidden_width, settings.heads * settings.output_width
        self.normalise = Normalise(shape.widths)
        self.drop = nn.Dropout(settings.dropout)
        self.first = nn.Linear(sum(shape.widths), hidden)
        self.first_attention = Attention(settings.heads, settings.hidden_width, settings.attention_dropout)
        self.second = nn.Linear(hidden, output)
        self.second_attention = Attention(settings.heads, settings.output_width, settings.attention_dropout)
        self.head = nn.Linear(settings.output_width, shape.classes)
        self.learned = None
        if settings.keyword_vectors and shape.terms:
            self.learned = nn.Embedding.from_pretrained(torch.zeros(shape.terms, hidden), freeze=False)
        self.register_buffer("words", torch.zeros(shape.terms, dtype=torch.int64))
        self.register_buffer("idf", torch.zeros(shape.terms))
        self.register_buffer("first_values", torch.zeros(shape.terms, hidden))
        self.register_buffer("second_values", torch.zeros(shape.terms, output))

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        graph = build_corpus_graph(data.documents.words, data.vocabulary, config.graph)
        counts = len(graph.keywords), graph.from_documents.nnz, graph.from_keywords.nnz
        log.info("corpus graph: {:,} keywords, {:,} TF-IDF edges, {:,} PMI edges".format(*counts))
        features = data.encode([data.vocabulary.words[word] for word in graph.keywords.words])
        view = cls(config, replace(data.shape, terms=len(graph.keywords)))
        view.words.copy_(torch.from_numpy(graph.keywords.words))
        view.idf.copy_(torch.from_numpy(graph.keywords.idf))
        view.normalise.fit(data.documents.vectors)
        features = Normalise(data.shape.widths).to(features.device).fit(features)(features)
        view.neighbours = Neighbours(graph, features, data.documents.vectors)
        return view

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        settings = self.settings
        links = Keywords(self.words.numpy(force=True), self.idf.numpy(force=True)).links(documents.words)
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

        wiring = Wiring.of(block, inputs.device)
        own = self._second_values(torch.cat([self.first(self.drop(inputs)), first]), wiring)
        vector = self.second_attention(torch.cat([own, second]), wiring).mean(1)
        return Output(self.head(self.drop(vector))[:, None], vector)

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
        return first[: block.targets], self._second_values(nodes, Wiring.of(block, leading.device))

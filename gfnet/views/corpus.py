"""The corpus view: two GAT layers on the document–keyword graph (deep fusion, eqs. 8–10).

A document hears only itself and its keywords, so all that it needs of the corpus is the value that
each keyword sends in each layer. Training computes those values from a sampled block. `refresh`
computes them from the whole graph and stores them, and new documents read the stored ones.

A second head is the `Vote` of similar documents, which joins once the GAT is trained.
"""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.data.labels import strata_of
from gfnet.encoders.fused import NARROWEST
from gfnet.features.keywords import Keywords
from gfnet.graphs.corpus import build_corpus_graph
from gfnet.graphs.sampler import Block, document_block, keyword_block
from gfnet.graphs.similarity import nearest_keywords
from gfnet.hardware import arithmetic_on
from gfnet.progress import log
from gfnet.views.base import Draw, Output, View
from gfnet.views.documents import PLACE_BANDS, Documents, Shape, place_bands
from gfnet.views.layers import Attention, Convolution, Wiring
from gfnet.views.neighbours import Neighbours, weight_sums
from gfnet.views.normalise import Normalise
from gfnet.views.training_set import TrainingSet
from gfnet.views.vote import Vote
from gfnet_kernels import graph_attention
from gfnet_kernels.dropout import Dropout
from gfnet_kernels.transformer.linear import Int16Linear

PLACE_SCALE = 10  # a bias of a few units must be within reach of a few hundred small steps


class CorpusView(View):
    term_tensors = ("words", "idf", "degrees", "first_values", "second_values", "learned.weight")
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
        layer = partial(Attention if settings.layer == "gat" else Convolution, implementation=config.implementation)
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
        pages = [data.holding.rows[page] for page in data.holding.all_pages]
        graph, words = build_corpus_graph(data.blocks, config.graph, pages), data.blocks.vocabulary.words
        features = Normalise.standard(*data.encode([words[word] for word in graph.keywords.words]))
        if config.graph.keyword_edges == "similarity" and config.graph.neighbours:
            graph = replace(graph, from_keywords=nearest_keywords(features, config.graph.neighbours))
        counts = len(graph.keywords), graph.frequency.sum(), graph.from_keywords.nnz
        log.info("corpus graph: {:,} keywords, {:,} TF-IDF edges, {:,} keyword edges".format(*counts))
        view = cls(config, replace(data.shape, terms=len(graph.keywords)))
        view.words.copy_(torch.from_numpy(graph.keywords.words))
        view.idf.copy_(torch.from_numpy(graph.keywords.idf))
        view.normalise.mean.copy_(data.normalise.mean)
        if arithmetic_on(data.ranks.device, config.precision) == "int16" and view.first.in_features >= NARROWEST:
            view.first.__class__ = Int16Linear  # most of a step is this layer, on thousands of neighbours
        view.neighbours = Neighbours.of(graph, features, data, config.corpus.edge_weights)
        view.degrees.copy_(torch.from_numpy(view.neighbours.keyword_degrees()))
        return view

    @property
    def keywords(self) -> Keywords:
        return Keywords(self.words.numpy(force=True), self.idf.numpy(force=True))

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        nodes, wiring, _ = self._last_layer(documents, draw)
        vector = self.second_attention(nodes, wiring).mean(1)
        heads = [self.head(self.drop(vector))]
        if self.vote is not None and draw is None:
            heads.append(self.vote(documents.sentences))
        return Output(torch.stack(heads, dim=1), vector)

    def attention(self, document: Documents) -> dict[int, float]:
        """The last layer's attention to each keyword, by vocabulary number, averaged over the heads."""
        nodes, wiring, block = self._last_layer(document, None)
        inputs = *self.second_attention.send(nodes, wiring.degrees), self.second_attention.ask(nodes[:1])
        _, weights = graph_attention(
            *inputs, wiring.graph, wiring.bias, return_weights=True, implementation="reference"
        )
        words = self.words[block.keywords[block.edges.sources[1:] - 1]]  # the document and its self-loop lead
        return dict(zip(words.tolist(), weights[1:].mean(1).tolist(), strict=True))

    @torch.no_grad()
    def refresh(self) -> None:
        first = self._first_values(torch.arange(self.shape.terms, device=self.words.device))
        heard = self.neighbours.exact_pass(self.first_attention, first, self.degrees, self.first)
        self.first_values, self.second_values = first, self._second_values(heard)

    def finish(self, data: TrainingSet) -> None:
        """Past the limit, voters are taken evenly from the rows sorted by class."""
        vars(self).pop("neighbours", None)
        self.first.__class__ = nn.Linear
        if count := min(self.settings.voters, len(data.labelled)):
            by_class = data.labelled[np.argsort(strata_of(data.labels[data.labelled]), kind="stable")]
            self.shape = replace(self.shape, documents=count)
            self.vote = Vote(self.shape).to(self.words.device)
            self.vote.fit(data.documents, by_class[np.arange(count) * len(by_class) // count], data.labels)

    def _last_layer(self, documents: Documents, draw: Draw | None) -> tuple[Tensor, Wiring, Block]:
        """What the documents and their keywords send in it, and along which edges."""
        settings, keywords = self.settings, self.keywords
        links = keywords.links(documents.words)
        block = document_block(links, settings.edge_weights, settings.link_dropout, draw.rng if draw else None)
        inputs = self.normalise(documents.vectors)
        degrees = torch.from_numpy(1 + weight_sums(links, settings.edge_weights)).to(inputs)
        if draw is None:
            first, second = self.first_values[block.keywords], self.second_values[block.keywords]
        else:
            first, second = self._sampled_values(block.keywords, inputs, degrees, draw)

        wiring = Wiring.of(block, degrees, self.degrees[block.keywords])
        if self.placed is not None:
            places = keywords.first_places(documents.words)[block.edges.entries[len(inputs) :]]
            earliness = PLACE_SCALE * self.placed(place_bands(places, inputs.device))[:, 0]
            wiring = wiring._replace(bias=wiring.bias + functional.pad(earliness, (len(inputs), 0)))  # self-loops lead
        own = self._second_values(self.first_attention(torch.cat([self.first(self.drop(inputs)), first]), wiring))
        return torch.cat([own, second]), wiring, block

    def _first_values(self, keywords: Tensor) -> Tensor:
        first = self.first(self.neighbours.keyword_features.index_select(0, keywords))
        return first if self.learned is None else first + self.learned(keywords)

    def _second_values(self, heard: Tensor) -> Tensor:
        return self.second(self.drop(functional.elu(heard.flatten(1))))

    def _sampled_values(
        self, targets: np.ndarray, inputs: Tensor, degrees: Tensor, draw: Draw
    ) -> tuple[Tensor, Tensor]:
        """What some keywords send in each layer. The batch's documents send their `inputs`, and others the bank's."""
        neighbours, settings, pages = self.neighbours, self.settings, self.neighbours.pages[draw.part]
        page, sending = pages[draw.rng.integers(len(pages))], len(inputs) * settings.batch_sends
        leading, step = (neighbours.holding.place[rows] - page.places.start for rows in (draw.rows, draw.step_rows))
        block = keyword_block(
            neighbours.graph,
            page.edges,
            targets,
            settings.edge_weights,
            fanout=settings.fanout,
            rng=draw.rng,
            leading=leading[:sending],
            silent=None if settings.batch_sends else step,
        )
        keywords, stored = (torch.from_numpy(x).to(inputs.device) for x in (block.keywords, block.documents[sending:]))
        first = self._first_values(keywords)
        vectors = neighbours.bank[page.places].index_select(0, stored)
        vectors = torch.cat([inputs, vectors]) if sending else vectors
        wiring = Wiring.of(block, self.degrees[keywords], degrees[:sending], page.degrees[stored])
        heard = self.first_attention(torch.cat([first, self.first(vectors)]), wiring)
        return first[: block.targets], self._second_values(heard)

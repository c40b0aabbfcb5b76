"""The word view: gated steps on each document's word graph (CoGraphNet, algorithm 1)."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.data.ragged import Ragged
from gfnet.features.tfidf import most_frequent, renumber
from gfnet.features.word_graphs import word_graphs
from gfnet.features.word_vectors import read_word_vectors
from gfnet.views.base import Draw, Output, View
from gfnet.views.documents import PLACE_BANDS, Documents, Shape, place_bands
from gfnet.views.gated import Readout, aggregator
from gfnet.views.normalise import Normalise
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import SwiGLUGRUCell
from gfnet_kernels.dropout import Dropout

LEARNED_SCALE = 6  # a rare word's vector must be able to grow in the few steps that meet it


class WordView(View):
    """A word starts from its projected features plus a learned vector. `refresh` stores those sums."""

    term_tensors = ("words", "starts", "learned.weight")
    words: Tensor
    starts: Tensor
    features: Tensor  # only while it trains

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = settings = config.word
        self.drop = Dropout(settings.dropout)
        self.project = nn.Linear(sum(shape.widths), settings.width)
        self.learned = self.placed = None
        if settings.learned and shape.terms:
            self.learned = nn.Embedding.from_pretrained(torch.zeros(shape.terms, settings.width), freeze=False)
        if settings.places:
            self.placed = nn.Embedding.from_pretrained(torch.zeros(PLACE_BANDS, settings.width), freeze=False)
        self.cell = SwiGLUGRUCell(
            settings.width, settings.width, candidate=settings.candidate, implementation=config.implementation
        )
        self.readout = Readout(settings.width, settings.width)
        self.head = nn.Linear(settings.width, shape.classes)
        self.register_buffer("words", torch.zeros(shape.terms, dtype=torch.int64))
        self.register_buffer("starts", torch.zeros(shape.terms, settings.width))

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        settings, vocabulary, frequency = config.word, data.blocks.vocabulary, data.blocks.frequency
        kept = most_frequent(
            frequency * (frequency >= settings.min_documents) * vocabulary.is_content, settings.max_words
        )
        words = [vocabulary.words[word] for word in kept]
        if settings.vectors is None:
            features, widths = data.encode(words)
        else:
            features = torch.from_numpy(read_word_vectors(Path(settings.vectors), words))
            widths = [features.size(1)]
        view = cls(config, replace(data.shape, widths=widths, terms=len(kept)))
        view.words.copy_(torch.from_numpy(kept))
        view.register_buffer("features", Normalise.standard(features, widths), persistent=False)
        return view

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        states, nodes = self._states(documents, draw)
        vector = self.readout(states, nodes.lengths)
        return Output(self.head(self.drop(vector))[:, None], vector)

    def attention(self, document: Documents) -> dict[int, float]:
        """The readout's gate on each word, by vocabulary number."""
        states, nodes = self._states(document, None)
        return dict(zip(self.words[nodes.values].tolist(), self.readout.gates(states)[:, 0].tolist(), strict=True))

    def finish(self, data: TrainingSet) -> None:
        del self.features

    def _states(self, documents: Documents, draw: Draw | None) -> tuple[Tensor, Ragged]:
        device = self.words.device
        graphs = word_graphs(renumber(documents.words, self.words.numpy(force=True)), self.settings)
        words = torch.from_numpy(graphs.nodes.values).to(device, torch.int64)
        if draw is None:
            states = self.starts[words]
        else:
            distinct, which = words.unique(return_inverse=True)
            states = self._starts(distinct).index_select(0, which)
        states = self.drop(states)
        if self.placed is not None:
            states = states + self.placed(place_bands(graphs.first_places, device))
        edges = torch.from_numpy(graphs.edge_index).to(device), torch.from_numpy(graphs.weights).to(device)
        aggregate = aggregator(*edges, len(words), self.cell.implementation)
        for _ in range(self.settings.steps):
            states = self.cell(aggregate(states), states)
        return states, graphs.nodes

    @torch.no_grad()
    def refresh(self) -> None:
        self.starts = self._starts(torch.arange(self.shape.terms, device=self.words.device))

    def _starts(self, words: Tensor) -> Tensor:
        starts = self.project(self.features.index_select(0, words))
        return (starts if self.learned is None else starts + LEARNED_SCALE * self.learned(words)).tanh()

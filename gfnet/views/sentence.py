"""The sentence view: aggregation on each document's sentence graph, then a GRU (CoGraphNet, algorithm 2)."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gfnet.config import Config
from gfnet.data.ragged import places
from gfnet.graphs.sentences import sentence_graphs
from gfnet.views.base import Draw, Output, View
from gfnet.views.documents import Documents, Shape
from gfnet.views.gated import Readout, aggregator
from gfnet.views.normalise import Normalise
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import SwiGLUGRU, SwiGLUGRUCell
from gfnet_kernels.dropout import Dropout


def _along_documents(gru: SwiGLUGRU, nodes: Tensor, counts: np.ndarray) -> Tensor:
    """Packs the nodes by place and then by falling length of document, with no padding in between."""
    place = places(counts)
    order = torch.from_numpy(np.lexsort((-np.repeat(counts, counts), place))).to(nodes.device)
    states = gru(PackedSequence(nodes.index_select(0, order), torch.from_numpy(np.bincount(place))))[0].data
    return states.index_select(0, order.argsort())


class SentenceView(View):
    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = settings = config.sentence
        width, candidate = settings.width, settings.candidate
        self.normalise = Normalise(shape.widths)
        self.drop = Dropout(settings.dropout)
        self.project = nn.Linear(sum(shape.widths), width)
        self.gru: SwiGLUGRU | SwiGLUGRUCell
        if settings.bidirectional:
            self.gru = SwiGLUGRU(
                2 * width, width, bidirectional=True, candidate=candidate, implementation=config.implementation
            )
        else:
            self.gru = SwiGLUGRUCell(width, width, candidate=candidate, implementation=config.implementation)
        self.readout = Readout(width * (1 + settings.bidirectional), 2 * width)
        self.head = nn.Linear(2 * width, shape.classes)

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        view = cls(config, data.shape)
        view.normalise.mean.copy_(data.mean)
        return view

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        vector = self.readout(self._states(documents), documents.sentences.lengths)
        return Output(self.head(self.drop(vector))[:, None], vector)

    def attention(self, document: Documents) -> dict[int, float]:
        """The readout's gate on each sentence, by its place."""
        return dict(enumerate(self.readout.gates(self._states(document))[:, 0].tolist()))

    def _states(self, documents: Documents) -> Tensor:
        counts = documents.sentences.lengths
        vectors = self.normalise(torch.from_numpy(documents.sentences.values).to(documents.vectors.device))
        own = self.project(self.drop(vectors))
        edge_index, weights = sentence_graphs(vectors, counts, self.settings.position_weights)
        heard = aggregator(edge_index, weights, len(own), self.gru.implementation)(own)
        if isinstance(self.gru, SwiGLUGRU):
            return _along_documents(self.gru, torch.cat([heard, own], dim=1), counts)
        return self.gru(heard, own)

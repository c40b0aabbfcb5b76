"""The sentence view: aggregation on each document's sentence graph, then a GRU (CoGraphNet, algorithm 2)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gfnet.config import Config
from gfnet.features.document_graphs import DocumentGraphs
from gfnet.features.documents import Documents
from gfnet.features.sentence_graphs import (
    SentenceBatch,
    SentenceFeatures,
    SentenceSpec,
    sentence_batch,
    sentence_graphs,
)
from gfnet.views.base import Network, Output, SamplingContext, TrainingModule, ViewType
from gfnet.views.gated import Readout, aggregate
from gfnet.views.layers import quickest_linear
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import SwiGLUGRU, SwiGLUGRUCell
from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.dropout import Dropout


class SentenceNetwork(Network):
    """Each sentence gathers from those like it, and a GRU then reads the document both ways, or takes one step."""

    gru: SwiGLUGRU | SwiGLUGRUCell

    def __init__(
        self,
        spec: SentenceSpec,
        implementation: Implementation | None = None,
        dropout: float = 0.0,
        linear: type[nn.Linear] = nn.Linear,
    ) -> None:
        super().__init__(spec, implementation)
        width = spec.width
        readout_width = spec.readout_width or 2 * width
        self.dropout = Dropout(dropout)
        self.projection = linear(sum(spec.widths), width)
        if spec.bidirectional:
            self.gru = SwiGLUGRU(
                2 * width, width, bidirectional=True, candidate=spec.candidate, implementation=implementation
            )
            self.readout = Readout(2 * width, readout_width)
        else:
            self.gru = SwiGLUGRUCell(width, width, candidate=spec.candidate, implementation=implementation)
            self.readout = Readout(width, readout_width)
        self.head = nn.Linear(readout_width, spec.classes)

    def forward(self, batch: SentenceBatch, vectors: Tensor) -> Output:
        vector = self.readout(self.propagate(batch), batch.graph)
        return Output(self.head(self.dropout(vector))[:, None], vector)

    def attention(self, batch: SentenceBatch, vectors: Tensor) -> Tensor:
        """The readout's gate on each sentence."""
        return self.readout.gates(self.propagate(batch)).squeeze(1)

    def propagate(self, batch: SentenceBatch) -> Tensor:
        """The final state of each sentence."""
        states = self.projection(self.dropout(batch.vectors))
        messages = aggregate(states, batch.graph, self.implementation)
        if isinstance(self.gru, SwiGLUGRUCell):
            return self.gru(messages, states)
        inputs = torch.cat([messages, states], dim=1).index_select(0, batch.packed_order)
        outputs, _ = self.gru(PackedSequence(inputs, torch.tensor(batch.step_sizes, device="cpu")))
        return outputs.data.index_select(0, batch.unpacked_order)


@register_view("sentence")
class SentenceTraining(TrainingModule):
    """Builds each labelled document's graph once, for all epochs."""

    view_type = ViewType(SentenceSpec, SentenceFeatures, SentenceNetwork)
    features: SentenceFeatures

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        settings = config.sentence
        self.features = SentenceFeatures.fit(data.mean, data.widths, settings, data.classes)
        self.rows = data.labelled
        chunks = (self.features.normalised(data.documents.sentences.take(rows)) for rows in data.labelled_chunks())
        pieces = (sentence_graphs(sentences, settings.position_weights) for sentences in chunks)
        self.graphs = DocumentGraphs.stored(pieces, data.store)
        linear = quickest_linear(sum(data.widths), self.device, config.precision)
        self.network = SentenceNetwork(self.features.spec, config.implementation, settings.dropout, linear)

    def collate(self, documents: Documents, context: SamplingContext) -> SentenceBatch:
        sentences = self.features.normalised(documents.sentences.take(context.rows))
        graphs = self.graphs.take(np.searchsorted(self.rows, context.rows))
        return sentence_batch(sentences, graphs, backward=True)

"""The word view: gated steps on each document's word graph (CoGraphNet, algorithm 1)."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.encoders.static import load_word_vectors
from gfnet.features.base import Array
from gfnet.features.document_graphs import DocumentGraphs
from gfnet.features.documents import POSITION_BANDS, Documents
from gfnet.features.normalise import standardise
from gfnet.features.word_graphs import WordBatch, WordFeatures, WordSpec, word_batch
from gfnet.graphs.padding import add_filler_document, pad_indices, pad_rows
from gfnet.views.base import Network, Output, SamplingContext, TrainingModule, ViewType
from gfnet.views.gated import Readout, aggregate
from gfnet.views.layers import quickest_linear, zero_embedding
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import SwiGLUGRUCell
from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.dropout import Dropout

LEARNED_SCALE = 6  # a rare word's vector must be able to grow in the few steps that meet it


class GatedGraphNetwork(nn.Module):
    """From each word node's initial state to the documents' logits."""

    def __init__(self, spec: WordSpec, implementation: Implementation | None, dropout: float = 0.0) -> None:
        super().__init__()
        self.steps = spec.steps
        self.dropout = Dropout(dropout)
        self.position_vectors = zero_embedding(POSITION_BANDS, spec.width) if spec.places else None
        self.cell = SwiGLUGRUCell(spec.width, spec.width, candidate=spec.candidate, implementation=implementation)
        readout_width = spec.readout_width or spec.width
        self.readout = Readout(spec.width, readout_width)
        self.head = nn.Linear(readout_width, spec.classes)

    def propagate(self, states: Tensor, batch: WordBatch) -> Tensor:
        """The nodes' initial states [nodes, width] to their final ones."""
        states = self.dropout(states)
        if self.position_vectors is not None:
            states = states + self.position_vectors(batch.bands)
        for _ in range(self.steps):
            messages = aggregate(states, batch.graph, self.cell.implementation)
            states = self.cell(messages, states)
        return states

    def forward(self, states: Tensor, batch: WordBatch) -> Output:
        vector = self.readout(self.propagate(states, batch), batch.graph)
        return Output(self.head(self.dropout(vector))[:, None], vector)


class WordNetwork(Network):
    """Looks each word's initial state up in a table."""

    term_tensors = ("initial_states",)
    initial_states: Tensor

    def __init__(self, spec: WordSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.register_buffer("initial_states", torch.empty(spec.terms, spec.width))
        self.gnn = GatedGraphNetwork(spec, implementation)

    def forward(self, batch: WordBatch, vectors: Tensor) -> Output:
        return self.gnn(self.initial_states.index_select(0, batch.words), batch)

    def attention(self, batch: WordBatch, vectors: Tensor) -> Tensor:
        """The readout's gate on each word."""
        states = self.gnn.propagate(self.initial_states.index_select(0, batch.words), batch)
        return self.gnn.readout.gates(states).squeeze(1)


class WordTrainingBatch(NamedTuple):
    nodes: WordBatch
    distinct_words: Array  # [distinct words of the batch]
    distinct_of: Array  # [nodes] each node's word among those


@register_view("word")
class WordTraining(TrainingModule):
    """Computes a word's initial state from its pretrained vector and a learned one."""

    view_type = ViewType(WordSpec, WordFeatures, WordNetwork)
    can_pad = True
    features: WordFeatures
    pretrained: Tensor

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        settings = config.word
        self.features = WordFeatures.fit(data.corpus, settings, data.classes)
        self.rows = data.labelled
        pieces = (self.features.graphs(data.documents.words.take(rows)) for rows in data.labelled_chunks())
        self.graphs = DocumentGraphs.stored(pieces, data.store)

        spec = self.features.spec
        pretrained = self._pretrained_vectors(settings.vectors_for(config.language), data)
        self.register_buffer("pretrained", pretrained, persistent=False)
        inputs = self.pretrained.size(1)
        self.projection = quickest_linear(inputs, self.device, config.precision)(inputs, spec.width)
        self.word_vectors = zero_embedding(spec.terms, spec.width) if settings.learned and spec.terms else None
        self.gnn = GatedGraphNetwork(spec, config.implementation, settings.dropout)

    def collate(self, documents: Documents, context: SamplingContext) -> WordTrainingBatch:
        graphs = self.graphs.take(np.searchsorted(self.rows, context.rows))
        nodes = word_batch(graphs, backward=True)
        return WordTrainingBatch(nodes, *np.unique(nodes.words, return_inverse=True))

    def pad(self, batch: WordTrainingBatch) -> WordTrainingBatch:
        if not len(batch.distinct_words):  # so a filler node would have no word
            return batch
        graph = add_filler_document(batch.nodes.graph)
        count = len(graph.document_of)
        nodes = WordBatch(graph, pad_rows(batch.nodes.words, count), pad_rows(batch.nodes.bands, count))
        return WordTrainingBatch(nodes, pad_indices(batch.distinct_words), pad_rows(batch.distinct_of, count))

    def forward(self, batch: WordTrainingBatch, vectors: Tensor) -> Output:
        states = self.initial_states(batch.distinct_words)
        logits, vector = self.gnn(states.index_select(0, batch.distinct_of), batch.nodes)
        documents = vectors.size(0)  # without the filler of a padded batch
        return Output(logits[:documents], vector[:documents])

    def initial_states(self, words: Tensor) -> Tensor:
        """[words, width]"""
        states = self.projection(self.pretrained.index_select(0, words))
        if self.word_vectors is not None:
            states = states + LEARNED_SCALE * self.word_vectors(words)
        return states.tanh()

    def final_weights(self) -> dict[str, Tensor]:
        every_word = torch.arange(self.features.spec.terms, device=self.device)
        return {"initial_states": self.initial_states(every_word), **self.gnn.state_dict(prefix="gnn.")}

    def _pretrained_vectors(self, source: str | None, data: TrainingSet) -> Tensor:
        """The known words' vectors, from that source of static vectors or else from the encoders."""
        words = [data.corpus.vocabulary.words[number] for number in self.features.words]
        if source is None:
            vectors, widths = data.encode_words(words)
        else:
            vectors = load_word_vectors(source, words)
            widths = [vectors.shape[1]]
        return torch.from_numpy(standardise(vectors, widths))

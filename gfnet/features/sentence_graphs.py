"""The sentence view's features: each document's sentences, linked by their cosines (CoGraphNet, eqs. 4 and 5)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gfnet.config import Candidate, SentenceSettings
from gfnet.data.ragged import Ragged, owners, positions_in_rows
from gfnet.features.base import Array, Features, Spec
from gfnet.features.document_graphs import DocumentGraphs, GraphBatch
from gfnet.features.documents import Documents
from gfnet.features.normalise import normalise
from gfnet_kernels.compiling import compiled

SHORTEST = 1e-12  # a vector of this length or less has no direction


@dataclass(frozen=True, kw_only=True)
class SentenceSpec(Spec):
    """`widths` are the encoders'. The other fields mean what the `sentence` settings of the same names do."""

    widths: list[int]
    width: int
    candidate: Candidate
    position_weights: bool
    bidirectional: bool
    readout_width: int | None = None


class SentenceBatch(NamedTuple):
    """The GRU reads the first sentence of every document, longest document first, then every second one, and so on."""

    graph: GraphBatch
    vectors: Array  # [sentences, sum of widths], normalised
    packed_order: Array  # [sentences] the sentences in the GRU's order
    unpacked_order: Array  # [sentences] the inverse
    step_sizes: tuple[int, ...]  # how many documents are still running in each of the GRU's steps


@dataclass(frozen=True)
class SentenceFeatures(Features):
    """The centre of the training documents' vectors, from which cosines are taken."""

    spec: SentenceSpec
    mean: np.ndarray

    @classmethod
    def fit(cls, mean: np.ndarray, widths: list[int], settings: SentenceSettings, classes: int) -> Self:
        spec = SentenceSpec(
            classes=classes,
            widths=widths,
            width=settings.width,
            candidate=settings.candidate,
            position_weights=settings.position_weights,
            bidirectional=settings.bidirectional,
            readout_width=settings.readout_width,
        )
        return cls(spec, mean)

    def normalised(self, sentences: Ragged) -> Ragged:
        """Each document's [sentences, width], centred and scaled."""
        return Ragged(normalise(sentences.values, self.mean, self.spec.widths), sentences.offsets)

    def collate(self, documents: Documents) -> SentenceBatch:
        sentences = self.normalised(documents.sentences)
        graphs = sentence_graphs(sentences, self.spec.position_weights)
        return sentence_batch(sentences, graphs, backward=False)

    def attended(self, batch: SentenceBatch) -> np.ndarray:
        return np.arange(len(batch.vectors))


def sentence_batch(sentences: Ragged, graphs: DocumentGraphs, backward: bool) -> SentenceBatch:
    """The network's input for normalised sentences and their graphs, planned for a `backward` pass if need be."""
    counts = sentences.lengths
    position = positions_in_rows(counts)
    packed_order = np.lexsort((-np.repeat(counts, counts), position))
    return SentenceBatch(
        graph=graphs.batch(backward),
        vectors=sentences.values,
        packed_order=packed_order,
        unpacked_order=np.argsort(packed_order),
        step_sizes=tuple(np.bincount(position).tolist()),
    )


def gated_position(position: np.ndarray) -> np.ndarray:
    """Eq. 4: tanh(1 / (position + 1)), with the first sentence at 0."""
    return np.tanh(1 / (position + 1))


@compiled(nogil=True, fastmath={"reassoc", "contract"})
def _dot_products(vectors: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    products = np.empty(len(left), np.float32)
    for pair in range(len(left)):
        total = np.float32(0)
        for column in range(vectors.shape[1]):
            total += vectors[left[pair], column] * vectors[right[pair], column]
        products[pair] = total
    return products


def sentence_graphs(sentences: Ragged, position_weights: bool) -> DocumentGraphs:
    """Links all pairs of a document's sentences whose cosine is positive, and each sentence to itself.

    Args:
        sentences: each document's float32 [sentences, width].
        position_weights: multiply each cosine by both sentences' gated positions, as eq. 5 does.
    """
    counts = sentences.lengths
    document = owners(counts**2)
    target_position, source_position = np.divmod(positions_in_rows(counts**2), counts[document])
    sources = sentences.offsets[document] + source_position
    targets = sentences.offsets[document] + target_position

    products = _dot_products(sentences.values, sources, targets)
    lengths = np.maximum(np.sqrt(products[sources == targets]), SHORTEST)
    weights = products / lengths[sources] / lengths[targets]
    if position_weights:
        weights = weights * gated_position(source_position) * gated_position(target_position)

    is_linked = weights > 0
    nodes = Ragged(np.empty((len(lengths), 0), np.int32), sentences.offsets)
    return DocumentGraphs.of(nodes, sources[is_linked], targets[is_linked], weights[is_linked])

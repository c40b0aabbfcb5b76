"""The word view's features: each document's distinct words, linked within a sliding window (CoGraphNet, eq. 1)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from gfnet.config import Candidate, WordSettings
from gfnet.data.ragged import Ragged, offsets_of, owners, positions_in_rows
from gfnet.features.base import Array, Features, Spec
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.document_graphs import DocumentGraphs, GraphBatch
from gfnet.features.documents import Documents, position_bands
from gfnet.features.tfidf import most_frequent, renumber
from gfnet.features.words import UNKNOWN


@dataclass(frozen=True, kw_only=True)
class WordSpec(Spec):
    """The fields mean what the `word` settings of the same names do."""

    width: int
    candidate: Candidate
    steps: int
    window: int
    position_weights: Literal["distance", "literal", "none"]
    alpha: float
    places: bool
    readout_width: int | None = None


class WordBatch(NamedTuple):
    graph: GraphBatch
    words: Array  # [nodes] each node's row among the known words
    bands: Array  # [nodes] how early in its document the word first occurs


@dataclass(frozen=True)
class WordFeatures(Features):
    """The words that get a node.

    Example:
        >>> features = WordFeatures.fit(ChunkedCorpus.of(["red wine", "red wine list"]), WordSettings(), classes=2)
        >>> features.words
        array([0, 1])
    """

    spec: WordSpec
    words: np.ndarray  # their numbers in the vocabulary, in rising order

    term_arrays = ("words",)

    @classmethod
    def fit(cls, corpus: ChunkedCorpus, settings: WordSettings, classes: int) -> Self:
        """Keeps the content words that occur in the most documents."""
        is_eligible = (corpus.frequency >= settings.min_documents) & corpus.vocabulary.is_content
        words = most_frequent(np.where(is_eligible, corpus.frequency, 0), settings.max_words)
        spec = WordSpec(
            classes=classes,
            terms=len(words),
            width=settings.width,
            candidate=settings.candidate,
            steps=settings.steps,
            window=settings.window,
            position_weights=settings.position_weights,
            alpha=settings.alpha,
            places=settings.places,
            readout_width=settings.readout_width,
        )
        return cls(spec, words)

    def graphs(self, words: Ragged) -> DocumentGraphs:
        """The graph of each document, from its words' numbers in the vocabulary."""
        return word_graphs(renumber(words, self.words), self.spec)

    def collate(self, documents: Documents) -> WordBatch:
        return word_batch(self.graphs(documents.words), backward=False)

    def attended(self, batch: WordBatch) -> np.ndarray:
        return self.words[batch.words]


def word_batch(graphs: DocumentGraphs, backward: bool) -> WordBatch:
    """The network's input for these graphs, with a plan for the `backward` pass if there will be one."""
    words, bands = np.ascontiguousarray(graphs.nodes.values.T)
    return WordBatch(graphs.batch(backward), words, bands)


def position_weight(rho: int, spec: WordSpec) -> float:
    """Eq. 1: α ρ / w + (1 − α) (w − ρ) / w, for a window of w words."""
    window = spec.window
    return spec.alpha * rho / window + (1 - spec.alpha) * (window - rho) / window


def _pair_weights(position: np.ndarray, length: np.ndarray, gap: int, spec: WordSpec) -> np.ndarray:
    """The weight of the word at `position` and the one `gap` later, summed over the windows that hold both."""
    last_start = np.maximum(0, length - spec.window)
    weights = np.zeros(len(position))
    for offset in range(spec.window - gap):  # of the first word in its window
        start = position - offset
        window_exists = (start >= 0) & (start <= last_start)
        rho = offset if spec.position_weights == "literal" else gap
        weight = 1 if spec.position_weights == "none" else position_weight(rho, spec)
        weights += np.where(window_exists, weight, 0)
    return weights


def word_graphs(documents: Ragged, spec: WordSpec) -> DocumentGraphs:
    """Links the words of each document.

    Unknown words take no room in a window. A document shorter than the window is one window. A pair
    of words gets an edge each way for each time that it occurs.
    """
    is_known = documents.values != UNKNOWN
    known = documents.where(is_known)
    document = owners(known.lengths)
    position = positions_in_rows(known.lengths)
    length = known.lengths[document]

    # A node is a distinct pair of a document and a word.
    _, first_occurrence, node = np.unique(document << 32 | known.values, return_index=True, return_inverse=True)
    first_position = positions_in_rows(documents.lengths)[is_known][first_occurrence]
    nodes = np.stack([known.values[first_occurrence], position_bands(first_position)], axis=1, dtype=np.int32)
    node_counts = np.bincount(document[first_occurrence], minlength=len(known))

    earlier = []
    later = []
    weights = []
    for gap in range(1, spec.window):
        left = np.flatnonzero(position + gap < length)
        weight = _pair_weights(position[left], length[left], gap, spec)
        is_linked = (weight > 0) & (node[left] != node[left + gap])
        left = left[is_linked]
        earlier.append(node[left])
        later.append(node[left + gap])
        weights.append(weight[is_linked])

    return DocumentGraphs.of(
        Ragged(nodes, offsets_of(node_counts)),
        sources=np.concatenate(earlier + later),
        targets=np.concatenate(later + earlier),
        weights=np.concatenate(weights + weights),
    )

"""The corpus view's features: the edges from keywords to the documents that contain them (deep fusion, eq. 6)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gfnet.data.ragged import Ragged, owners
from gfnet.data.store import Store
from gfnet.features.base import Array, Features, Spec
from gfnet.features.documents import Documents, position_bands
from gfnet.features.keywords import Keywords
from gfnet_kernels.planning import GraphPlan, plan_graph


@dataclass(frozen=True, kw_only=True)
class CorpusSpec(Spec):
    """`widths` are the encoders'. The other fields mean what the `corpus` and `graph` settings of the same names do."""

    widths: list[int]
    layer: Literal["gat", "gcn"]
    heads: int
    hidden_width: int
    output_width: int
    edge_weights: bool
    places: bool
    tfidf_norm: Literal["l2", "l1"] = "l2"


class Edges(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    bias: np.ndarray  # the log of the edge's weight, plus the log of how many edges it stands for in a sample


class Subgraph(NamedTuple):
    """A piece of the corpus graph. Its targets are its first nodes, and their self-loops are its first edges."""

    plan: GraphPlan
    bias: Array  # [edges] is added to the attention scores
    degrees: Array  # [nodes] in the whole graph

    @classmethod
    def of(cls, targets: int, degrees: np.ndarray, *parts: Edges, backward: bool) -> "Subgraph":
        """Adds the self-loops to some edges, and plans the kernels' work, also for a `backward` pass if need be."""
        loops = np.arange(targets, dtype=np.int32)
        sources = np.concatenate([loops, *(part.sources for part in parts)], dtype=np.int32)
        ends = np.concatenate([loops, *(part.targets for part in parts)], dtype=np.int32)
        bias = np.concatenate([np.zeros(targets), *(part.bias for part in parts)], dtype=np.float32)
        plan = plan_graph(sources, ends, len(degrees), targets, chunked=True, backward=backward)
        return cls(plan, bias, degrees.astype(np.float32))


class KeywordLinks(NamedTuple):
    """The edges from keywords to some documents. Each field has a row for each document."""

    keywords: Ragged  # int32
    weights: Ragged  # float32 TF-IDF, or 1 without edge weights
    bands: Ragged  # int32: how early in the document the keyword first occurs

    @classmethod
    def stored(cls, pieces: Iterable["KeywordLinks"], store: Store) -> "KeywordLinks":
        """The pieces of all ranks, one after the other, in the store's mapped files. All ranks call this together."""
        columns = ((*(field.values for field in piece), piece.keywords.lengths) for piece in pieces)
        keywords, weights, bands, counts = store.join(columns)
        rows = store.ragged(keywords, counts)
        return cls(rows, Ragged(weights, rows.offsets), Ragged(bands, rows.offsets))

    def take(self, rows: np.ndarray) -> "KeywordLinks":
        """The links of those documents."""
        return KeywordLinks(*(field.take(rows) for field in self))

    def __deepcopy__(self, memo: dict) -> "KeywordLinks":
        return self  # they never change, and may be as large as the corpus


class CorpusBatch(NamedTuple):
    graph: Subgraph  # its nodes are the documents, and then `keywords`
    keywords: Array  # [keywords of the batch] their rows among all keywords
    bands: Array  # [edges other than self-loops]


def weight_sums(matrix: csr_array, weighted: bool) -> np.ndarray:
    """The summed weights of each row, or without weights the number of its entries."""
    weights = matrix if weighted else matrix > 0
    return weights.astype(np.float64).sum(1)


@dataclass(frozen=True)
class CorpusFeatures(Features):
    """The keywords, with their IDF and their degrees in the corpus graph."""

    spec: CorpusSpec
    words: np.ndarray
    idf: np.ndarray
    degrees: np.ndarray

    term_arrays = ("words", "idf", "degrees")

    @property
    def keywords(self) -> Keywords:
        return Keywords(self.words, self.idf, self.spec.tfidf_norm)

    def links(self, words: Ragged) -> KeywordLinks:
        """Each document's edges from the keywords among its words."""
        matrix = self.keywords.links(words)
        weights = matrix.data if self.spec.edge_weights else np.ones_like(matrix.data)
        bands = position_bands(self.keywords.first_positions(words))
        offsets = matrix.indptr.astype(np.int64)
        return KeywordLinks(
            Ragged(matrix.indices.astype(np.int32), offsets), Ragged(weights, offsets), Ragged(bands, offsets)
        )

    def collate(self, documents: Documents) -> CorpusBatch:
        return self.batch(self.links(documents.words))

    def batch(self, links: KeywordLinks, dropout: float = 0.0, rng: np.random.Generator | None = None) -> CorpusBatch:
        """The subgraph in which some documents receive from their keywords.

        Args:
            links: of those documents.
            dropout: the share of the links to hide in a training step.
            rng: draws them. Only a training step has one.
        """
        documents = len(links.keywords)
        targets = owners(links.keywords.lengths)
        document_degrees = 1 + np.bincount(targets, links.weights.values, minlength=documents)
        bias = np.log(links.weights.values) - np.log1p(-dropout)
        kept = slice(None) if rng is None else rng.random(len(targets)) >= dropout

        keywords, sources = np.unique(links.keywords.values[kept], return_inverse=True)
        edges = Edges(documents + sources, targets[kept], bias[kept])
        degrees = np.concatenate([document_degrees, self.degrees[keywords]])
        graph = Subgraph.of(documents, degrees, edges, backward=rng is not None)
        return CorpusBatch(graph, keywords, links.bands.values[kept])

    def attended(self, batch: CorpusBatch) -> np.ndarray:
        return self.words[batch.keywords]  # one document has an edge from each of them, in this order

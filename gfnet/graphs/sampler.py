"""Samples the neighbours of the keywords that a training batch contains."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gfnet.features.keyword_links import Edges
from gfnet.graphs.corpus import CorpusGraph
from gfnet_kernels.compiling import compiled

EVERY_EDGE = 2**31  # a fanout that no row reaches
NOBODY = np.empty(0, np.int64)


class Neighbourhood(NamedTuple):
    """The edges that enter some keywords. The nodes are numbered as `keywords` and then `documents`."""

    keywords: np.ndarray  # their rows among all keywords; the targets come first
    documents: np.ndarray  # their positions in the shard
    from_keywords: Edges
    from_documents: Edges


@compiled(nogil=True)
def _sample_entries(
    matrix: tuple, rows: np.ndarray, fanout: int, starts: np.ndarray, is_excluded: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Entries of a CSR matrix, and the position in `rows` of each one's row.

    A row that is longer than `fanout` gives that many, evenly spaced from its start in [0, 1). With a
    uniform start each entry is equally likely, and the cost does not depend on the degree.
    """
    offsets, columns = matrix
    degrees = (offsets[rows + 1] - offsets[rows]).astype(np.int64)
    entries = np.empty(np.minimum(degrees, fanout).sum(), np.int64)
    targets = np.empty(len(entries), np.int32)
    count = 0
    for target, row in enumerate(rows):
        degree = degrees[target]
        kept = min(degree, fanout)
        shift = int(starts[target] * degree)
        for number in range(kept):
            entry = offsets[row] + (number if kept == degree else (number * degree + shift) // kept)
            if not is_excluded[columns[entry]]:
                entries[count] = entry
                targets[count] = target
                count += 1
    return entries[:count], targets[:count]


@compiled(nogil=True)
def _number_nodes(leading: np.ndarray, sources: np.ndarray, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Lists the `leading` nodes and then the other sources in rising order. Also gives each source's position there.

    A leading node may lie outside [0, nodes), and is then no source.
    """
    position = np.full(nodes, -1, np.int32)
    for number, node in enumerate(leading):
        if 0 <= node < nodes:
            position[node] = number
    is_source = np.zeros(nodes, np.bool_)
    for node in sources:
        is_source[node] = True
    others = np.flatnonzero(is_source & (position < 0))
    for number, node in enumerate(others):
        position[node] = len(leading) + number
    return np.concatenate((leading, others)), position[sources]


class KeywordSampler(NamedTuple):
    """Samples the edges that enter some keywords.

    Attributes:
        graph: the whole corpus graph's keywords and their edges.
        weighted: whether an edge's weight counts.
        fanout: the most keywords, and the most documents, that a keyword receives from. None takes every edge.
        dropout: under a fanout, the share of the nodes that send nothing. A step's cost is mostly that of projecting
            its distinct nodes, and hiding the same ones from all keywords spares more of those than a lower fanout.
    """

    graph: CorpusGraph
    weighted: bool
    fanout: int | None = None
    dropout: float = 0.0

    def sample(
        self,
        shard: csr_array,
        targets: np.ndarray,
        rng: np.random.Generator,
        leading: np.ndarray = NOBODY,
        excluded: np.ndarray = NOBODY,
    ) -> Neighbourhood:
        """The sampled edges' biases make them stand for all edges of the whole graph.

        Args:
            shard: [keywords, documents], whose documents stand for those of all shards.
            targets: the keywords that receive.
            rng: draws the sample.
            leading: documents that come first among the nodes, whether or not they send.
            excluded: documents that send nothing. These two are positions in the shard, or lie outside it.
        """
        graph = self.graph
        keyword_starts, document_starts = rng.random((2, len(targets)))
        targets = targets.astype(np.int64)

        keyword_degrees = graph.from_keywords.indptr[targets + 1] - graph.from_keywords.indptr[targets]
        pmi = self._incoming(graph.from_keywords, targets, keyword_starts, keyword_degrees, NOBODY, rng)
        keywords, keyword_sources = _number_nodes(targets, pmi.sources, len(graph.keywords))

        tfidf = self._incoming(shard, targets, document_starts, graph.frequency[targets], excluded, rng)
        documents, document_sources = _number_nodes(leading.astype(np.int64), tfidf.sources, shard.shape[1])
        return Neighbourhood(
            keywords,
            documents,
            from_keywords=pmi._replace(sources=keyword_sources),
            from_documents=tfidf._replace(sources=len(keywords) + document_sources),
        )

    def _incoming(
        self,
        matrix: csr_array,
        rows: np.ndarray,
        starts: np.ndarray,
        stand_for: np.ndarray,
        excluded: np.ndarray,
        rng: np.random.Generator,
    ) -> Edges:
        """A sample of each row's edges, which together weigh as much as `stand_for` edges would."""
        fanout = self.fanout or EVERY_EDGE
        dropout = self.dropout if self.fanout else 0.0
        is_excluded = rng.random(matrix.shape[1]) < dropout
        is_excluded[excluded[(excluded >= 0) & (excluded < len(is_excluded))]] = True
        entries, targets = _sample_entries((matrix.indptr, matrix.indices), rows, fanout, starts, is_excluded)

        degrees = (matrix.indptr[rows + 1] - matrix.indptr[rows]).astype(np.int64)
        multiples = np.maximum(stand_for, 1) / np.clip(degrees, 1, fanout) / (1 - dropout)
        bias = np.log(multiples).astype(np.float32)[targets]
        if self.weighted:
            bias += np.log(matrix.data[entries])
        return Edges(matrix.indices[entries], targets, bias)

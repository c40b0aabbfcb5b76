"""Cuts out the two blocks of the corpus graph that a batch of documents needs.

A block numbers its targets first among its sources, and gives each target a self-loop.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gfnet.data.ragged import owners, places
from gfnet.graphs.corpus import CorpusGraph


class Edges(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    bias: np.ndarray  # log weight, plus the log of how many edges this one stands for
    entries: np.ndarray  # the edge's place in its matrix; -1 for a self-loop

    def where(self, keep: np.ndarray) -> "Edges":
        return Edges(*(field[keep] for field in self))


@dataclass(frozen=True)
class Block:
    edges: Edges
    targets: int
    keywords: np.ndarray  # the corpus's numbers of the keyword nodes
    documents: np.ndarray  # and the document nodes' places, in the batch or the page


def _incoming(
    matrix: csr_array,
    rows: np.ndarray,
    weighted: bool,
    fanout: int | None = None,
    start: np.ndarray | float = 0.0,
    whole: np.ndarray | None = None,
) -> Edges:
    """The edges of `rows`. A longer row gives `fanout` evenly spaced ones from its `start` in [0, 1).

    With a uniform start each edge is equally likely, and the cost does not depend on the degree. A row's
    edges stand for its `whole` number of them, or else for those that it has.
    """
    degree = (matrix.indptr[rows + 1] - matrix.indptr[rows]).astype(np.int64)
    kept = degree if fanout is None else np.minimum(degree, fanout)
    row = owners(kept)
    shift = (start * degree).astype(np.int64)
    chosen = matrix.indptr[rows][row] + (places(kept) * degree[row] + shift[row]) // kept[row]
    bias = np.log((degree if whole is None else whole)[row] / kept[row]) + (
        np.log(matrix.data[chosen]) if weighted else 0
    )
    return Edges(matrix.indices[chosen], row, bias, chosen)


def _number(first: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, those of `first` leading, and each source's place among them."""
    sends = np.bincount(sources) > 0  # no longer than the keywords or a page
    within = (first >= 0) & (first < len(sends))
    sends[first[within]] = False
    place = len(first) - 1 + np.cumsum(sends)
    place[first[within]] = np.flatnonzero(within)
    return np.concatenate([first, np.flatnonzero(sends)]), place[sources]


def _with_self_loops(targets: int, *parts: Edges) -> Edges:
    loops = Edges(np.arange(targets), np.arange(targets), np.zeros(targets), np.full(targets, -1))
    return Edges(*map(np.concatenate, zip(loops, *parts, strict=True)))


def document_block(
    links: csr_array, weighted: bool, dropout: float = 0.0, rng: np.random.Generator | None = None
) -> Block:
    """Documents hear their keywords. The nodes are the rows of `links`, then keywords."""
    documents = np.arange(links.shape[0])
    edges = _incoming(links, documents, weighted)
    if rng is not None:
        edges = edges._replace(bias=edges.bias - np.log1p(-dropout)).where(rng.random(len(edges.bias)) >= dropout)
    keywords, sources = _number(documents[:0], edges.sources)
    edges = _with_self_loops(len(documents), edges._replace(sources=sources + len(documents)))
    return Block(edges, len(documents), keywords, documents)


def keyword_block(
    graph: CorpusGraph,
    page: csr_array,
    targets: np.ndarray,
    weighted: bool,
    *,
    fanout: int | None = None,
    rng: np.random.Generator | None = None,
    leading: np.ndarray | None = None,
    silent: np.ndarray | None = None,
) -> Block:
    """Keywords hear keywords, and the documents of one page, which stand for all. The nodes are in that order.

    The `leading` documents come first among the documents, and the `silent` ones send nothing. Both are
    places in the page, or lie outside it.
    """
    starts = np.zeros((2, len(targets))) if rng is None else rng.random((2, len(targets)))
    pmi = _incoming(graph.from_keywords, targets, weighted, fanout, starts[0])
    tfidf = _incoming(page, targets, weighted, fanout, starts[1], graph.frequency[targets])
    if silent is not None:
        tfidf = tfidf.where(~np.isin(tfidf.sources, silent))
    keywords, keyword_sources = _number(targets, pmi.sources)
    documents, document_sources = _number(targets[:0] if leading is None else leading, tfidf.sources)
    parts = pmi._replace(sources=keyword_sources), tfidf._replace(sources=document_sources + len(keywords))
    return Block(_with_self_loops(len(targets), *parts), len(targets), keywords, documents)

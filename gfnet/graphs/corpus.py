"""The document–keyword graph (deep fusion, eq. 6)."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from gfnet.config import GraphSettings
from gfnet.data.ragged import offsets_of
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.keywords import Keywords, choose_keywords
from gfnet.features.tfidf import renumber
from gfnet.graphs.pmi import positive_pmi


@dataclass(frozen=True)
class CorpusGraph:
    """What each keyword hears: a row a keyword. The sampler adds the self-loops, of weight 1.

    A document hears the keywords of `keywords.links`, whether or not it is a training document.
    """

    keywords: Keywords
    frequency: np.ndarray  # the documents that each keyword hears, over all ranks
    from_keywords: csr_array  # [keywords, keywords] PMI or cosine
    from_documents: list[csr_array]  # [keywords, documents] TF-IDF, for each of this rank's pages


def _pages(keywords: Keywords, blocks: ChunkedCorpus, pages: list[np.ndarray]) -> list[csr_array]:
    matrices = (keywords.links(blocks.words.take(rows)).T.tocsr() for rows in pages)
    pieces = ((m.data, m.indices.astype(np.int32), m.indptr.astype(np.int32)[None]) for m in matrices)
    weights, documents, offsets = blocks.store.own(pieces)
    mapped = [csr_array((len(keywords), len(rows)), dtype=np.float32) for rows in pages]
    for matrix, own, (first, last) in zip(mapped, offsets, pairwise(offsets_of(offsets[:, -1])), strict=True):
        matrix.data, matrix.indices, matrix.indptr = weights[first:last], documents[first:last], own  # not copied
    return mapped


def build_corpus_graph(
    blocks: ChunkedCorpus, settings: GraphSettings, pages: list[np.ndarray] | None = None
) -> CorpusGraph:
    """With PMI edges, which the corpus view may then replace. Without `pages` of rows, all rows are one."""
    keywords, is_content = choose_keywords(blocks, settings), blocks.vocabulary.is_content
    content = (renumber(block.where(is_content[block.values]), keywords.words) for block in blocks)
    pmi = positive_pmi(content, len(keywords), settings.window, settings.neighbours, blocks.store)
    return CorpusGraph(
        keywords, blocks.frequency[keywords.words], pmi, _pages(keywords, blocks, pages or [blocks.rows])
    )

"""The document–keyword graph (deep fusion, eq. 6)."""

from collections.abc import Iterator
from dataclasses import dataclass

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
    """The edges that enter each keyword, in a row for each keyword. The sampler adds the self-loops, of weight 1.

    The edges that enter a document are those of `keywords.links`, whether or not it is a training document.
    """

    keywords: Keywords
    frequency: np.ndarray  # how many documents send to each keyword, over all ranks
    from_keywords: csr_array  # [keywords, keywords] PMI or cosine
    from_documents: list[csr_array]  # [keywords, documents] TF-IDF, for each of this rank's shards


def _document_edges(keywords: Keywords, corpus: ChunkedCorpus, shards: list[np.ndarray]) -> list[csr_array]:
    """A matrix [keywords, documents] for each shard of rows, in the store's mapped files."""

    def pieces() -> Iterator[tuple[np.ndarray, ...]]:
        for rows in shards:
            matrix = keywords.links(corpus.words.take(rows)).T.tocsr()
            yield matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)[None]

    weights, documents, row_offsets = corpus.store.local(pieces())
    bounds = offsets_of(row_offsets[:, -1])
    matrices = []
    for number, rows in enumerate(shards):
        entries = slice(bounds[number], bounds[number + 1])
        matrix = csr_array((len(keywords), len(rows)), dtype=np.float32)
        matrix.data = weights[entries]  # the constructor would copy these
        matrix.indices = documents[entries]
        matrix.indptr = row_offsets[number]
        matrices.append(matrix)
    return matrices


def build_corpus_graph(
    corpus: ChunkedCorpus, settings: GraphSettings, shards: list[np.ndarray] | None = None
) -> CorpusGraph:
    """Chooses the keywords, and links them to each other by PMI and to the documents by TF-IDF.

    Args:
        corpus: the training documents. All ranks call this together.
        settings: the user's.
        shards: the rows of each of this rank's shards. By default, all rows are one shard.
    """
    keywords = choose_keywords(corpus, settings)
    is_content = corpus.vocabulary.is_content
    chunks = (renumber(chunk.where(is_content[chunk.values]), keywords.words) for chunk in corpus)
    return CorpusGraph(
        keywords,
        frequency=corpus.frequency[keywords.words],
        from_keywords=positive_pmi(chunks, len(keywords), settings.window, settings.neighbours, corpus.store),
        from_documents=_document_edges(keywords, corpus, shards or [corpus.rows]),
    )

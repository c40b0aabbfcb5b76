"""Chooses a corpus's keywords by TF-IDF."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from gfnet.config import GraphSettings
from gfnet.data.ragged import Ragged, owners, positions_in_rows
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.tfidf import count_terms, most_frequent, renumber, tfidf
from gfnet.features.words import UNKNOWN
from gfnet_kernels.compiling import compiled


@dataclass(frozen=True)
class Keywords:
    """The words that get a node in the corpus graph."""

    words: np.ndarray  # their numbers in the vocabulary, in rising order
    idf: np.ndarray
    norm: Literal["l2", "l1"] = "l2"  # in which a document's weights have length 1

    def __len__(self) -> int:
        return len(self.words)

    def links(self, documents: Ragged) -> csr_array:
        """[documents, keywords]: the TF-IDF of every keyword that a document contains."""
        counts = count_terms(renumber(documents, self.words), len(self))
        links = tfidf(counts, self.idf)
        if self.norm == "l1":
            documents_of_links = owners(np.diff(links.indptr))
            links.data /= links.sum(axis=1)[documents_of_links]
        return links

    def first_positions(self, documents: Ragged) -> np.ndarray:
        """For each entry of `links`, how many words of the document come before the keyword."""
        keywords = renumber(documents, self.words).values
        is_keyword = keywords != UNKNOWN
        pairs = owners(documents.lengths) << 32 | keywords  # of a document and a keyword
        _, first_occurrence = np.unique(pairs[is_keyword], return_index=True)
        return positions_in_rows(documents.lengths)[is_keyword][first_occurrence]


@compiled()
def _nominate(words: np.ndarray, offsets: np.ndarray, weights: np.ndarray, most: int, nominations: np.ndarray) -> None:
    """Counts each document's `most` best words by count × weight. Ties go to the lower number."""
    counts = np.zeros(len(weights), np.int32)
    for number in range(len(offsets) - 1):
        document = words[offsets[number] : offsets[number + 1]]
        for word in document:
            counts[word] += 1
        for _ in range(most):
            best = -1
            highest = np.float32(0)
            for word in document:
                score = np.float32(counts[word] * weights[word])
                if score > highest or (score == highest and word < best):
                    best = word
                    highest = score
            if best < 0:
                break
            nominations[best] += 1
            counts[best] = 0
        for word in document:
            counts[word] = 0


def choose_keywords(corpus: ChunkedCorpus, settings: GraphSettings) -> Keywords:
    """The union of each document's best words by count × log(documents / documents with the word)."""
    idf = np.log(len(corpus.rows) / np.maximum(corpus.frequency, 1))
    is_eligible = (corpus.frequency >= settings.min_documents) & corpus.vocabulary.is_content
    weights = np.where(is_eligible, idf, 0)

    nominations = np.zeros(len(idf), np.int64)
    for chunk in corpus:
        _nominate(chunk.values, chunk.offsets, weights, settings.keywords_per_document, nominations)
    nominations = corpus.store.ranks.all_reduce_array(nominations)

    words = most_frequent(nominations, settings.max_keywords)
    return Keywords(words, idf[words].astype(np.float32), settings.tfidf_norm)

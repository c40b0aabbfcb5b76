"""Chooses a corpus's keywords by TF-IDF."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from gfnet.config import GraphSettings
from gfnet.corpus.tfidf import count_terms, document_frequency, most_frequent, renumber, tfidf
from gfnet.corpus.words import UNKNOWN
from gfnet.ragged import Ragged, owners, places


@dataclass(frozen=True)
class Keywords:
    words: np.ndarray  # sorted vocabulary numbers
    idf: np.ndarray

    def __len__(self) -> int:
        return len(self.words)

    def links(self, documents: Ragged) -> csr_array:
        """[documents, keywords]: the TF-IDF of every keyword that a document contains."""
        return tfidf(count_terms(renumber(documents, self.words), len(self)), self.idf)

    def first_places(self, documents: Ragged) -> np.ndarray:
        """For each entry of `links`, how many words of the document come before the keyword."""
        keywords, lengths = renumber(documents, self.words).values, documents.lengths
        known = keywords != UNKNOWN
        return places(lengths)[known][np.unique((owners(lengths) << 32 | keywords)[known], return_index=True)[1]]


def choose_keywords(documents: Ragged, settings: GraphSettings) -> Keywords:
    """The union of each document's best words by count × log(documents / documents with the word)."""
    counts = count_terms(documents, documents.values.max(initial=-1) + 1)
    frequency = document_frequency(counts)
    idf = np.log(len(documents) / np.maximum(frequency, 1))
    scores = counts.data * (idf * (frequency >= settings.min_documents))[counts.indices]

    lengths = np.diff(counts.indptr)
    # One integer sorts by document and then by falling score: non-negative floats order as their bits do.
    order = np.argsort((owners(lengths) << 32) - scores.astype(np.float32).view(np.int32), kind="stable")
    best = order[places(lengths) < settings.keywords_per_document]
    nominations = np.bincount(counts.indices[best[scores[best] > 0]], minlength=len(idf))
    words = most_frequent(nominations, settings.max_keywords)
    return Keywords(words, idf[words].astype(np.float32))

"""Term counts and TF-IDF rows, for keywords and n-grams alike. A term is an integer, and UNKNOWN is none."""

import numpy as np
from scipy.sparse import csr_array

from gfnet.data.ragged import Ragged, owners
from gfnet.features.words import UNKNOWN

TABLE_OVER_TEXT = 8  # a table up to this many times as long as the text is far quicker than a search


def renumber(documents: Ragged, kept: np.ndarray) -> Ragged:
    """Replaces each term of the documents by its index in the sorted array `kept`, or by UNKNOWN if it is not there.

    Example:
        >>> renumber(Ragged.of([[7, 3, 5]]), np.array([3, 7])).values.tolist()
        [1, 0, -1]
    """
    terms = documents.values
    size = terms.max(initial=0) + 1
    if size < TABLE_OVER_TEXT * len(terms):
        table = np.full(size + 1, UNKNOWN, np.int32)  # its last entry serves UNKNOWN itself
        in_table = kept[kept < size]
        table[in_table] = np.arange(len(in_table))
        return Ragged(table[terms], documents.offsets)

    indices = np.searchsorted(kept, terms)
    padded = np.append(kept, 0)  # for the terms that are past the last kept one
    is_kept = (indices < len(kept)) & (padded[indices] == terms)
    return Ragged(np.where(is_kept, indices, UNKNOWN), documents.offsets)


def count_terms(documents: Ragged, terms: int, weights: np.ndarray | None = None) -> csr_array:
    """float32 [documents, terms]: how often each known term occurs, or the sum of its occurrences' `weights`."""
    is_known = documents.values != UNKNOWN
    known = documents.where(is_known)
    values = np.ones(len(known.values), np.float32) if weights is None else weights[is_known].astype(np.float32)
    counts = csr_array((values, known.values, known.offsets), shape=(len(known), terms))
    counts.sum_duplicates()
    return counts


def tfidf(frequencies: csr_array, idf: np.ndarray) -> csr_array:
    """float32 [documents, terms]: term frequency × IDF, with each row at unit length.

    Args:
        frequencies: [documents, terms].
        idf: [terms].
    """
    weights = frequencies.data * idf[frequencies.indices]
    rows = owners(np.diff(frequencies.indptr))
    norms = np.sqrt(np.bincount(rows, weights**2))
    unit_weights = (weights / norms[rows]).astype(np.float32)
    return csr_array((unit_weights, frequencies.indices, frequencies.indptr), shape=frequencies.shape)


def most_frequent(frequency: np.ndarray, limit: int) -> np.ndarray:
    """The sorted numbers of the `limit` terms with the highest `frequency` [terms], leaving out those at zero."""
    best = np.argsort(-frequency, kind="stable")[:limit]
    occurs = frequency[best] > 0
    return np.sort(best[occurs])

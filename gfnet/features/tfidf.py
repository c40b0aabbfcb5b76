"""Term counts and TF-IDF rows, for keywords and n-grams alike."""

import numpy as np
from scipy.sparse import csr_array

from gfnet.data.ragged import Ragged, owners
from gfnet.features.words import UNKNOWN


def renumber(documents: Ragged, kept: np.ndarray) -> Ragged:
    """Replaces each term by its place in the sorted array `kept`, or by UNKNOWN."""
    terms = documents.values
    if (size := terms.max(initial=0) + 1) < 8 * len(
        terms
    ):  # a table about as long as the text is far quicker than a search
        table = np.full(size + 1, UNKNOWN, np.int32)  # its last entry serves UNKNOWN itself
        within = kept[kept < size]
        table[within] = np.arange(len(within))
        return Ragged(table[terms], documents.offsets)
    places = np.searchsorted(kept, terms)
    found = (places < len(kept)) & (np.append(kept, 0)[places] == terms)
    return Ragged(np.where(found, places, UNKNOWN), documents.offsets)


def count_terms(documents: Ragged, terms: int) -> csr_array:
    """[documents, terms]: how often each known term occurs."""
    known = documents.where(documents.values != UNKNOWN)
    counts = csr_array((np.ones(len(known.values), np.float32), known.values, known.offsets), (len(known), terms))
    counts.sum_duplicates()
    return counts


def tfidf(frequencies: csr_array, idf: np.ndarray) -> csr_array:
    """Term frequency × IDF, with each row at unit length."""
    weights = frequencies.data * idf[frequencies.indices]
    row = owners(np.diff(frequencies.indptr))
    weights = weights / np.sqrt(np.bincount(row, weights**2))[row]
    return csr_array((weights.astype(np.float32), frequencies.indices, frequencies.indptr), frequencies.shape)


def most_frequent(frequency: np.ndarray, limit: int) -> np.ndarray:
    """The sorted numbers of the `limit` most frequent terms, leaving out those at zero."""
    best = np.argsort(-frequency, kind="stable")[:limit]
    return np.sort(best[frequency[best] > 0])

"""Chooses a corpus's keywords by TF-IDF."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from gfnet.config import GraphSettings
from gfnet.data.ragged import Ragged, owners, places
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.tfidf import count_terms, most_frequent, renumber, tfidf
from gfnet.features.words import UNKNOWN
from gfnet_kernels.compiling import compiled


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


@compiled()
def _nominate(words: np.ndarray, offsets: np.ndarray, weights: np.ndarray, most: int, nominations: np.ndarray) -> None:
    """Counts each document's `most` best words by count × weight. Ties go to the lower number."""
    counts = np.zeros(len(weights), np.int32)
    for document in range(len(offsets) - 1):
        own = words[offsets[document] : offsets[document + 1]]
        for word in own:
            counts[word] += 1
        for _ in range(most):
            best, highest = -1, np.float32(0)
            for word in own:
                score = np.float32(counts[word] * weights[word])
                if score > highest or (score == highest and word < best):
                    best, highest = word, score
            if best < 0:
                break
            nominations[best] += 1
            counts[best] = 0
        for word in own:
            counts[word] = 0


def choose_keywords(blocks: ChunkedCorpus, settings: GraphSettings) -> Keywords:
    """The union of each document's best words by count × log(documents / documents with the word)."""
    frequency = blocks.frequency
    idf = np.log(len(blocks.rows) / np.maximum(frequency, 1))
    weights = idf * (frequency >= settings.min_documents) * blocks.vocabulary.is_content
    nominations = np.zeros(len(idf), np.int64)
    for block in blocks:
        _nominate(block.values, block.offsets, weights, settings.keywords_per_document, nominations)
    words = most_frequent(blocks.store.ranks.all_reduce_array(nominations), settings.max_keywords)
    return Keywords(words, idf[words].astype(np.float32))

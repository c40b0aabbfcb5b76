"""The lexical view's features: TF-IDF of n-grams."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from gfnet.config import LexicalSettings
from gfnet.data.ragged import Ragged
from gfnet.features.base import Array, Features, Spec
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.documents import Documents
from gfnet.features.ngrams import frequent_ngrams, made_of, ngram_keys, placed_ngrams, renumber_ngrams
from gfnet.features.tfidf import count_terms, renumber, tfidf

FIRST_WEIGHT = 4.0  # of an n-gram that opens a document, on top of the least
HALVING_PLACE = 16  # words later, that has fallen to half
LEAST_WEIGHT = 0.25  # so that the end of a long document still counts


@dataclass(frozen=True, kw_only=True)
class LexicalSpec(Spec):
    ngrams: int  # words in the longest
    places: bool = False  # whether early n-grams count for more
    as_estimates: bool = False  # whether the SVMs' scores are read as estimates of probabilities, and not as logits
    multilabel: bool = False  # matters only then


class LexicalBatch(NamedTuple):
    """A sparse matrix [documents, n-grams], row by row."""

    ngrams: Array  # [entries]
    starts: Array  # [documents] each one's first entry
    weights: Array  # [entries]


@dataclass(frozen=True)
class LexicalFeatures(Features):
    """The n-grams that occur in the most documents, and their IDF."""

    spec: LexicalSpec
    keys: np.ndarray
    idf: np.ndarray

    term_arrays = ("keys", "idf")

    @classmethod
    def fit(
        cls, corpus: ChunkedCorpus, terms: Ragged, settings: LexicalSettings, classes: int, multilabel: bool = False
    ) -> Self:
        """Counts each distinct training text once.

        Args:
            corpus: the training documents.
            terms: `Documents.terms` of the whole corpus.
            settings: the user's.
            classes: how many the view scores.
            multilabel: whether a document may have several.
        """
        corpus = corpus.distinct
        words = len(corpus.vocabulary)
        chunks = (ngram_keys(terms.take(rows), settings.ngrams) for rows in corpus.local_rows)
        keys, frequency = frequent_ngrams(chunks, words, settings.min_documents, settings.max_features, corpus.store)

        idf = np.log((1 + len(corpus.rows)) / (1 + frequency)) + 1
        is_word = (keys <= words) | made_of(keys, corpus.vocabulary.is_character)  # a pair of characters is like one
        idf *= np.where(is_word, 1, settings.ngram_weight)
        spec = LexicalSpec(
            classes=classes,
            terms=len(keys),
            ngrams=settings.ngrams,
            places=settings.places,
            as_estimates=settings.as_estimates,
            multilabel=multilabel,
        )
        return cls(spec, keys, idf.astype(np.float32))

    def matrix(self, terms: Ragged) -> csr_array:
        """[documents, n-grams]: the damped count × IDF, with each row at unit length."""
        keys, positions = placed_ngrams(terms, self.spec.ngrams)
        ngrams = renumber(keys, self.keys)
        if self.spec.places:
            weights = LEAST_WEIGHT + FIRST_WEIGHT / (1 + positions / HALVING_PLACE)
            counts = count_terms(ngrams, len(self.keys), weights)
            counts.data = np.log1p(counts.data)
        else:
            counts = count_terms(ngrams, len(self.keys))
            counts.data = 1 + np.log(counts.data)
        return tfidf(counts, self.idf)

    def collate(self, documents: Documents) -> LexicalBatch:
        matrix = self.matrix(documents.terms)
        return LexicalBatch(matrix.indices, matrix.indptr[:-1], matrix.data)

    def renumber_terms(self, terms: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return renumber_ngrams(terms, numbers)

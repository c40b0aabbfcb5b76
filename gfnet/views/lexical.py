"""The lexical view: a linear SVM on TF-IDF n-grams."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from gfnet.config import Config
from gfnet.corpus.tfidf import count_terms, document_frequency, most_frequent, renumber, tfidf
from gfnet.corpus.words import UNKNOWN
from gfnet.ragged import Ragged, places
from gfnet.views.base import ConvexView, Documents, Draw, Output, Shape, TrainingSet

BASE = 2**21 - 9  # three digits fit in int64; a larger vocabulary only makes a few n-grams share a key


def ngram_keys(words: Ragged, longest: int) -> Ragged:
    """Each document's n-grams of known words. A key's digits are the word numbers plus one."""
    digits, place = words.values.astype(np.int64) + 1, places(words.lengths)
    keys = np.zeros((len(digits), longest), np.int64)
    keys[:, 0] = digits
    for n in range(1, longest):
        shorter = np.roll(keys[:, n - 1], 1)
        keys[:, n] = np.where((place >= n) & (shorter != 0) & (words.values != UNKNOWN), shorter * BASE + digits, 0)
    return Ragged(keys.ravel(), words.offsets * longest).where(keys.ravel() != 0)


class LexicalView(ConvexView):
    has_vector = False
    keys: Tensor
    idf: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = config.lexical
        self.register_buffer("keys", torch.zeros(shape.terms, dtype=torch.int64))
        self.register_buffer("idf", torch.zeros(shape.terms))
        self.register_buffer("weight", torch.zeros(shape.terms, shape.classes))
        self.register_buffer("bias", torch.zeros(shape.classes))

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        ngrams = ngram_keys(data.documents.terms, config.lexical.ngrams)
        keys, numbers = np.unique(ngrams.values, return_inverse=True)
        frequency = document_frequency(count_terms(Ragged(numbers, ngrams.offsets), len(keys)))
        single = keys <= len(data.vocabulary)
        eligible = single | (frequency >= config.lexical.min_documents)
        kept = most_frequent(frequency * eligible, config.lexical.max_features)
        view = cls(config, replace(data.shape, terms=len(kept)))
        view.keys.copy_(torch.from_numpy(keys[kept]))
        idf = np.log((1 + len(ngrams)) / (1 + frequency[kept])) + 1
        view.idf.copy_(torch.from_numpy(idf * np.where(single[kept], 1, config.lexical.ngram_weight)))
        return view

    def features(self, words: Ragged) -> csr_array:
        ngrams = renumber(ngram_keys(words, self.settings.ngrams), self.keys.numpy(force=True))
        counts = count_terms(ngrams, self.shape.terms)
        counts.data = 1 + np.log(counts.data)
        return tfidf(counts, self.idf.numpy(force=True))

    def solve(self, documents: Documents, labels: np.ndarray) -> None:
        from sklearn.svm import LinearSVC

        if not self.shape.terms:
            return
        features = self.features(documents.terms)
        features.indices, features.indptr = features.indices.astype(np.int32), features.indptr.astype(np.int32)
        rarity = len(labels) / self.shape.classes / np.bincount(labels)
        class_weight = dict(enumerate(rarity**self.settings.balance))
        svm = LinearSVC(C=self.settings.c, class_weight=class_weight, random_state=0).fit(features, labels)
        spread = np.array([-0.5, 0.5]) if self.shape.classes == 2 else 1  # two classes get only one score
        self.weight.copy_(torch.from_numpy(svm.coef_.T * spread))
        self.bias.copy_(torch.from_numpy(svm.intercept_ * spread))

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        features = self.features(documents.terms)
        ngrams, offsets, values = (
            torch.from_numpy(array).to(self.weight.device)
            for array in (features.indices, features.indptr[:-1], features.data)
        )
        scores = functional.embedding_bag(ngrams, self.weight, offsets, mode="sum", per_sample_weights=values)
        return Output((scores + self.bias)[:, None], None)

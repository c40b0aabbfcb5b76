"""The lexical view: a linear SVM on TF-IDF n-grams."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from gfnet.config import Config
from gfnet.data.labels import class_sizes
from gfnet.data.ragged import Ragged, offsets_of
from gfnet.features.ngrams import frequent_ngrams, made_of, ngram_keys, renumber_ngrams
from gfnet.features.tfidf import count_terms, renumber, tfidf
from gfnet.solvers.svm import solve_svms
from gfnet.views.base import ConvexView, Draw, Output
from gfnet.views.documents import Documents, Shape
from gfnet.views.training_set import TrainingSet


class LexicalView(ConvexView):
    has_vector = False
    term_tensors = ("keys", "idf", "weight")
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
        settings, blocks, words = config.lexical, data.blocks.distinct, len(data.blocks.vocabulary)
        ngrams = (ngram_keys(data.documents.terms.take(rows), settings.ngrams) for rows in blocks.own_rows)
        keys, frequency = frequent_ngrams(ngrams, words, settings.min_documents, settings.max_features, blocks.store)
        view = cls(config, replace(data.shape, terms=len(keys)))
        view.keys.copy_(torch.from_numpy(keys))
        idf = np.log((1 + len(blocks.rows)) / (1 + frequency)) + 1
        whole = (keys <= words) | made_of(keys, blocks.vocabulary.is_character)  # a pair of characters is like a word
        view.idf.copy_(torch.from_numpy(idf * np.where(whole, 1, settings.ngram_weight)))
        return view

    def renumber_terms(self, terms: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return renumber_ngrams(terms, numbers)

    def features(self, words: Ragged) -> csr_array:
        ngrams = renumber(ngram_keys(words, self.settings.ngrams), self.keys.numpy(force=True))
        counts = count_terms(ngrams, self.shape.terms)
        counts.data = 1 + np.log(counts.data)
        return tfidf(counts, self.idf.numpy(force=True))

    def solve(self, data: TrainingSet) -> None:
        """Each rank works out its documents' features, and then solves for some of the classes."""
        ranks, labels, classes = data.ranks, data.labels[data.labelled], self.shape.classes
        blocks = (self.features(data.documents.terms.take(rows)) for rows in data.own_labelled())
        pieces = ((own.data, own.indices.astype(np.int32), np.diff(own.indptr).astype(np.int32)) for own in blocks)
        values, terms, lengths = data.blocks.store.join(pieces)

        sizes, paired = np.maximum(1, class_sizes(labels, classes)), classes == 2 and labels.ndim == 1
        weights = (sizes.mean() / sizes) ** self.settings.balance
        costs = self.settings.c * np.stack([np.full(classes, weights[0] if paired else 1), weights], axis=1)
        own = np.arange(paired, classes)[ranks.rank :: ranks.size]  # of two classes, one is the other's mirror
        members = Ragged.of([np.flatnonzero(labels == k if labels.ndim == 1 else labels[:, k]).tolist() for k in own])
        solved = np.zeros((classes, self.shape.terms + 1), np.float32)
        solved[own] = solve_svms(values, Ragged(terms, offsets_of(lengths)), self.shape.terms, members, costs[own])
        solved = ranks.all_reduce_array(solved)
        if paired:
            solved = np.outer([-0.5, 0.5], solved[1])
        self.weight.copy_(torch.from_numpy(solved[:, :-1].T))
        self.bias.copy_(torch.from_numpy(solved[:, -1]))

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        features = self.features(documents.terms)
        ngrams, offsets, values = (
            torch.from_numpy(array).to(self.weight.device)
            for array in (features.indices, features.indptr[:-1], features.data)
        )
        scores = functional.embedding_bag(ngrams, self.weight, offsets, mode="sum", per_sample_weights=values)
        return Output((scores + self.bias)[:, None], None)

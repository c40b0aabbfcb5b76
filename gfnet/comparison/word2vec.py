"""The Word2Vec baseline: skip-gram vectors from the training texts, averaged, under a logistic regression."""

from collections.abc import Sequence

import numpy as np
from numpy import float32, ndarray

from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label, count_classes, to_labels, to_targets
from gfnet.data.ragged import Ragged
from gfnet.features.tfidf import count_terms
from gfnet.features.words import Vocabulary
from gfnet_kernels.compiling import compiled

WIDTH, WINDOW, NEGATIVES, RATE = 100, 5, 5, 0.025
FREQUENT = 1e-3  # a word with a larger share of the text is skipped at random
WORDS_TO_READ = 10_000_000  # in 5 to 50 passes, since a small corpus needs more of them
NOISE_TABLE = 2**20


@compiled(fastmath={"reassoc", "contract"})
def _skip_gram(words: ndarray, offsets: ndarray, noise: ndarray, tables: ndarray, rate: float, seed: int) -> None:
    """One pass with negative sampling."""
    np.random.seed(seed)
    inputs, outputs, change = tables[0], tables[1], np.empty(WIDTH, float32)
    for document in np.random.permutation(len(offsets) - 1):
        begin, end = offsets[document], offsets[document + 1]
        for place in range(begin, end):
            reach, word = np.random.randint(1, WINDOW + 1), words[place]
            for near in range(max(begin, place - reach), min(end, place + reach + 1)):
                change[:] = 0
                for draw in range(0 if near == place else 1 + NEGATIVES):
                    other = noise[np.random.randint(len(noise))] if draw else words[near]
                    score = float32(0)
                    for d in range(WIDTH):
                        score += inputs[word, d] * outputs[other, d]
                    step = float32(rate * ((draw == 0) - 1 / (1 + np.exp(-score))))
                    for d in range(WIDTH):
                        change[d] += step * outputs[other, d]
                        outputs[other, d] += step * inputs[word, d]
                for d in range(WIDTH):
                    inputs[word, d] += change[d]


def word_vectors(documents: Ragged, words: int, seed: int) -> ndarray:
    """[words, WIDTH]"""
    rng, counts = np.random.default_rng(seed), np.bincount(documents.values, minlength=words)
    tables = np.stack([(rng.random((words, WIDTH)) - 0.5) / WIDTH, np.zeros((words, WIDTH))]).astype(float32)
    if not counts.any():
        return tables[0]
    noise = rng.choice(words, NOISE_TABLE, p=counts**0.75 / (counts**0.75).sum()).astype(np.int32)
    rarity = FREQUENT * counts.sum() / counts[documents.values]
    for rate in np.linspace(RATE, 0, min(50, max(5, WORDS_TO_READ // counts.sum())), endpoint=False):
        kept = documents.where(rng.random(len(rarity)) < np.sqrt(rarity) + rarity)
        _skip_gram(kept.values, kept.offsets, noise, tables, rate, rng.integers(2**31))
    return tables[0]


def predict_by_word2vec(train: Corpus, texts: Sequence[str], seed: int) -> list[Label]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    vocabulary, words = Vocabulary.learn(train.texts)
    vectors = word_vectors(words, len(vocabulary), seed)

    def means(rows: Sequence[str]) -> ndarray:
        counts = count_terms(vocabulary.number(rows), len(vocabulary))
        return counts @ vectors / np.maximum(counts.sum(1), 1)[:, None]

    labelled, classes = train.labelled(), sorted(count_classes(train.labels))
    regression = LogisticRegression(C=0.1, max_iter=1000)
    classifier = make_pipeline(StandardScaler(), OneVsRestClassifier(regression) if train.multilabel else regression)
    classifier.fit(means(labelled.texts), to_targets(labelled.labels, classes))
    return to_labels(classifier.predict(means(texts)), classes)

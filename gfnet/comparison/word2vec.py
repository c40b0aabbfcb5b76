"""The Word2Vec baseline: skip-gram vectors from the training texts, averaged, under a logistic regression.

It needs gensim, from the extra `word2vec`.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label, count_classes, to_labels, to_targets
from gfnet.data.ragged import Ragged
from gfnet.features.tfidf import count_terms
from gfnet.features.words import Vocabulary

WIDTH = 100
# A small corpus needs more epochs, so their number is what reads about this many words, within these bounds.
WORDS_TO_READ = 10_000_000
FEWEST_EPOCHS = 5
MOST_EPOCHS = 50
LONGEST_PASSAGE = 10_000  # words; gensim ignores the rest of a longer one


def predict_by_word2vec(train: Corpus, texts: Sequence[str], seed: int) -> list[Label]:
    """Fits the baseline and returns its label for each text.

    Args:
        train: The vectors learn from all its texts, and the regression from the labelled ones.
        texts: The texts to classify.
        seed: The same seed gives the same labels.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    vocabulary, documents = Vocabulary.learn(train.texts)
    vectors = word_vectors(documents, len(vocabulary), seed)

    regression = LogisticRegression(C=0.1, max_iter=1000)
    if train.multilabel:
        regression = OneVsRestClassifier(regression)
    classifier = make_pipeline(StandardScaler(), regression)

    labelled = train.labelled()
    classes = sorted(count_classes(train.labels))
    train_features = _mean_vectors(labelled.texts, vocabulary, vectors)
    classifier.fit(train_features, to_targets(labelled.labels, classes))
    test_features = _mean_vectors(texts, vocabulary, vectors)
    return to_labels(classifier.predict(test_features), classes)


def word_vectors(documents: Ragged, vocabulary_size: int, seed: int) -> np.ndarray:
    """Trains skip-gram vectors with negative sampling.

    Args:
        documents: Each document's words, as indices into the vocabulary.
        vocabulary_size: The number of words in the vocabulary.
        seed: The same seed gives the same vectors.

    Returns:
        [vocabulary_size, WIDTH], with zeros for a word that no document has.
    """
    from gensim.models import Word2Vec

    vectors = np.zeros((vocabulary_size, WIDTH), np.float32)
    total_words = len(documents.values)
    if total_words == 0:
        return vectors
    epochs = np.clip(WORDS_TO_READ // total_words, FEWEST_EPOCHS, MOST_EPOCHS)
    model = Word2Vec(
        _ShuffledPassages(documents, seed),
        vector_size=WIDTH,
        sg=1,
        min_count=1,
        epochs=int(epochs),
        seed=seed % 2**32,
        workers=1,  # several threads would race, and give other vectors each time
    )
    words = [int(key) for key in model.wv.index_to_key]
    vectors[words] = model.wv.vectors
    return vectors


class _ShuffledPassages:
    """The documents as gensim's lists of strings, in a new order each time, since a file may be sorted by class."""

    def __init__(self, documents: Ragged, seed: int) -> None:
        self._documents = documents
        self._generator = np.random.default_rng(seed)

    def __iter__(self) -> Iterator[list[str]]:
        offsets = self._documents.offsets
        for row in self._generator.permutation(len(offsets) - 1):
            words = self._documents.values[offsets[row] : offsets[row + 1]].tolist()
            for start in range(0, len(words), LONGEST_PASSAGE):
                passage = words[start : start + LONGEST_PASSAGE]
                yield [str(word) for word in passage]


def _mean_vectors(texts: Sequence[str], vocabulary: Vocabulary, vectors: np.ndarray) -> np.ndarray:
    """The mean of the vectors of each text's known words, as [texts, WIDTH]."""
    counts = count_terms(vocabulary.number(texts), len(vocabulary))
    lengths = np.maximum(counts.sum(axis=1), 1)
    return counts @ vectors / lengths[:, None]

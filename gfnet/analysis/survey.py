"""What a corpus holds, and what is odd about it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import text_keys
from gfnet.data.labels import count_classes, lookalikes
from gfnet.data.language import detect_language
from gfnet.features.words import first_words

TEXTS_AT_ONCE = 8192
EXAMPLES = 5  # of conflicts, and of rows in each


def survey(corpus: Corpus) -> dict[str, Any]:
    """The counts that `gfnet inspect` prints, as JSON values: of rows, classes, duplicates, words and characters."""
    texts = corpus.texts
    sizes = count_classes(corpus.labels)
    largest_first = sorted(sizes, key=lambda name: (-sizes[name], name))
    characters = np.fromiter(map(len, texts), np.int64, len(texts))
    return {
        "rows": len(corpus),
        "classes": {name: sizes[name] for name in largest_first},
        "multilabel": corpus.multilabel,
        "unlabelled": corpus.labels.count(None),
        "empty_texts": texts.count(""),
        **_duplicates(corpus),
        "lookalike_labels": lookalikes(sizes),
        "language": detect_language(texts),
        "words": _spread(_word_counts(texts)),
        "characters": _spread(characters),
    }


def _word_counts(texts: Sequence[str]) -> np.ndarray:
    counts = []
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        words = first_words(texts[first : first + TEXTS_AT_ONCE])[1]
        counts.append(words.lengths)
    return np.concatenate(counts)


def _spread(lengths: np.ndarray) -> dict[str, int]:
    least, median, p95, most = np.percentile(lengths, [0, 50, 95, 100], method="nearest").tolist()
    return {"least": least, "median": median, "p95": p95, "most": most, "total": int(lengths.sum())}


def _duplicates(corpus: Corpus) -> dict[str, Any]:
    """Counts repeated texts, other than empty ones, and those whose labels conflict. Its examples count rows from 1."""
    keys = text_keys(corpus.texts).tolist()
    counts = Counter(keys)
    copies = defaultdict(list)
    for row, key in enumerate(keys):
        if counts[key] > 1 and corpus.texts[row]:
            copies[key].append(row)

    conflicts = []
    for rows in copies.values():
        labels = {corpus.labels[row] for row in rows} - {None}
        if len(labels) > 1:
            conflicts.append([row + 1 for row in rows[:EXAMPLES]])
    return {
        "duplicates": sum(len(rows) - 1 for rows in copies.values()),
        "conflicting_duplicates": len(conflicts),
        "conflicting_rows": conflicts[:EXAMPLES],
    }

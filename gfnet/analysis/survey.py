"""What a corpus holds, and what is odd about it."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import text_keys
from gfnet.data.labels import count_classes, lookalikes
from gfnet.data.language import detect_language
from gfnet.features.words import first_words


def _spread(lengths: np.ndarray) -> dict[str, int]:
    least, median, high, most = np.percentile(lengths, [0, 50, 95, 100], method="nearest").tolist()
    return {"least": least, "median": median, "p95": high, "most": most, "total": int(lengths.sum())}


def _duplicates(corpus: Corpus) -> dict[str, Any]:
    """Rows count from 1. Empty texts are counted elsewhere."""
    keys = text_keys(corpus.texts).tolist()
    counts, groups = Counter(keys), defaultdict(list)
    for row, key in enumerate(keys):
        if counts[key] > 1 and corpus.texts[row]:
            groups[key].append(row)
    conflicts = [rows for rows in groups.values() if len({corpus.labels[row] for row in rows} - {None}) > 1]
    return {
        "duplicates": sum(len(rows) - 1 for rows in groups.values()),
        "conflicting_duplicates": len(conflicts),
        "conflicting_rows": [[row + 1 for row in rows[:5]] for rows in conflicts[:5]],
    }


def survey(corpus: Corpus) -> dict[str, Any]:
    classes, texts = count_classes(corpus.labels), corpus.texts
    words = [first_words(texts[first : first + 8192])[1].lengths for first in range(0, len(texts), 8192)]
    return {
        "rows": len(corpus),
        "classes": dict(sorted(classes.items(), key=lambda item: (-item[1], item[0]))),
        "multilabel": corpus.multilabel,
        "unlabelled": corpus.labels.count(None),
        "empty_texts": texts.count(""),
        **_duplicates(corpus),
        "lookalike_labels": lookalikes(classes),
        "language": detect_language(texts),
        "words": _spread(np.concatenate(words)),
        "characters": _spread(np.fromiter(map(len, texts), np.int64, len(texts))),
    }

"""Average precision: how well a class's probability ranks its rows above the others, whatever the threshold."""

from collections.abc import Iterator
from typing import IO

import numpy as np

SCORES_AT_ONCE = 2**22
SCORE_BYTES = 4  # float32


class AveragePrecision:
    """Each class's exact average precision, in memory that grows only with the labels: the scores wait in a file.

    Args:
        classes: their number.
        file: an empty binary file, open for writing and reading.
    """

    def __init__(self, classes: int, file: IO[bytes]) -> None:
        self.classes = classes
        self.file = file
        self._positives: list[list[float]] = [[] for _ in range(classes)]  # each class's scores on its own rows

    def add(self, scores: np.ndarray, is_true: np.ndarray) -> None:
        """Takes in more rows: their scores and whether they have each class, both [rows, classes]."""
        scores = scores.astype(np.float32)
        self.file.write(scores.tobytes())
        _, class_numbers = is_true.nonzero()
        for number, score in zip(class_numbers.tolist(), scores[is_true].tolist(), strict=True):
            self._positives[number].append(score)

    def of_each_class(self) -> dict[int, float]:
        """By class number: the mean, over the class's rows, of the precision among all rows that score as high.

        A class without rows is left out.
        """
        thresholds = {}
        rows_as_high = {}
        for number, scores in enumerate(self._positives):
            if scores:
                thresholds[number] = np.sort(np.array(scores, np.float32))
                rows_as_high[number] = np.zeros(len(scores))
        for batch in self._stored_scores():
            by_class = np.sort(batch.T)
            for number in thresholds:
                rows_as_high[number] += _count_at_least(by_class[number], thresholds[number])

        averages = {}
        for number, positives in thresholds.items():
            precisions = _count_at_least(positives, positives) / rows_as_high[number]
            averages[number] = float(precisions.mean())
        return averages

    def _stored_scores(self) -> Iterator[np.ndarray]:
        """All scores so far, in batches of [rows, classes]."""
        rows_at_once = SCORES_AT_ONCE // self.classes
        self.file.seek(0)
        while data := self.file.read(rows_at_once * self.classes * SCORE_BYTES):
            yield np.frombuffer(data, np.float32).reshape(-1, self.classes)


def _count_at_least(sorted_scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(sorted_scores) - np.searchsorted(sorted_scores, thresholds)

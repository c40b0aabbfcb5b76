"""Average precision: how well a class's probability ranks its rows above the others, whatever the cut."""

from collections.abc import Iterator
from typing import IO

import numpy as np

SCORES_AT_ONCE = 2**22


class AveragePrecision:
    """Exact for each class, in memory that grows only with the labels: the scores wait in a file."""

    def __init__(self, classes: int, file: IO[bytes]) -> None:
        self.classes = classes
        self.file = file
        self._positives: list[list[float]] = [[] for _ in range(classes)]

    def add(self, scores: np.ndarray, is_true: np.ndarray) -> None:
        """Both are [rows, classes]."""
        scores = scores.astype(np.float32)
        self.file.write(scores.tobytes())
        for number, score in zip(is_true.nonzero()[1].tolist(), scores[is_true].tolist(), strict=True):
            self._positives[number].append(score)

    def of_each_class(self) -> dict[int, float]:
        """By class number: the mean, over the class's rows, of the precision among all rows that score as high."""
        positives = {
            number: np.sort(np.array(scores, np.float32)) for number, scores in enumerate(self._positives) if scores
        }
        as_high = {number: np.zeros(len(scores)) for number, scores in positives.items()}
        for block in self._blocks():
            ordered = np.sort(block.T)
            for number, scores in positives.items():
                as_high[number] += len(block) - np.searchsorted(ordered[number], scores)
        return {
            number: float(np.mean((len(scores) - np.searchsorted(scores, scores)) / as_high[number]))
            for number, scores in positives.items()
        }

    def _blocks(self) -> Iterator[np.ndarray]:
        self.file.seek(0)
        while data := self.file.read(4 * self.classes * (SCORES_AT_ONCE // self.classes)):
            yield np.frombuffer(data, np.float32).reshape(-1, self.classes)

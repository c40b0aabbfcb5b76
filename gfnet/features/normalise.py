"""Puts encoders' vectors on one scale, on the host."""

from collections.abc import Sequence

import numpy as np

from gfnet.data.ragged import offsets_of
from gfnet_kernels.compiling import compiled

EPSILON = 1e-8


@compiled(nogil=True, fastmath={"reassoc", "contract"})
def _normalise(vectors: np.ndarray, mean: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    result = vectors - mean
    for row in range(len(result)):
        for encoder in range(len(bounds) - 1):
            part = result[row, bounds[encoder] : bounds[encoder + 1]]
            squares = np.float32(0)
            for column in range(len(part)):
                squares += part[column] * part[column]
            scale = np.float32(1 / np.sqrt(squares / len(part) + EPSILON))
            for column in range(len(part)):
                part[column] *= scale
    return result


def normalise(vectors: np.ndarray, mean: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """Centres vectors, and scales each encoder's part of each to unit RMS.

    Encoders differ in scale by orders of magnitude, and most of each vector is common to all texts.

    Args:
        vectors: float32 [rows, sum of widths].
        mean: float32 [sum of widths].
        widths: of the encoders.
    """
    return _normalise(np.ascontiguousarray(vectors), mean, offsets_of(widths))


def mean_of(vectors: np.ndarray) -> np.ndarray:
    """float32 [width]. The mean of no vectors is zero."""
    return (vectors.sum(0, dtype=np.float64) / max(1, len(vectors))).astype(np.float32)


def standardise(vectors: np.ndarray, widths: Sequence[int]) -> np.ndarray:
    """The vectors, normalised about their own mean."""
    return normalise(vectors, mean_of(vectors), widths)

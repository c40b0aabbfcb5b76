"""Links keywords by the cosine of their vectors, as the deep fusion paper's experiments do."""

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import offsets_of

ROWS_AT_ONCE = 1024


def nearest_keywords(vectors: Tensor, most: int) -> csr_array:
    """[keywords, keywords]: row `i` holds the `most` others nearest to it, if their cosine is positive."""
    unit, count = functional.normalize(vectors), len(vectors)
    cosines, nearest = np.zeros((count, min(most, count)), np.float32), np.zeros((count, min(most, count)), np.int32)
    for first in range(0, count, ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        block = unit[rows] @ unit.T
        block.diagonal(first).zero_()
        cosines[rows], nearest[rows] = (found.numpy(force=True) for found in block.topk(min(most, count)))
    return csr_array((cosines[cosines > 0], nearest[cosines > 0], offsets_of((cosines > 0).sum(1))), (count, count))

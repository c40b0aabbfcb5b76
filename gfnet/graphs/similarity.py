"""Links keywords by the cosine of their vectors, as the deep fusion paper's experiments do."""

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import offsets_of

ROWS_AT_ONCE = 1024


def nearest_keywords(vectors: Tensor, most: int) -> csr_array:
    """[keywords, keywords]: row `i` holds the `most` others nearest to it, if their cosine is positive."""
    unit = functional.normalize(vectors)
    count = len(vectors)
    most = min(most, count)
    cosines = np.zeros((count, most), np.float32)
    nearest = np.zeros((count, most), np.int32)
    for first in range(0, count, ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        products = unit[rows] @ unit.T
        products.diagonal(first).zero_()  # a keyword is not its own neighbour
        best = products.topk(most)
        cosines[rows] = best.values.numpy(force=True)
        nearest[rows] = best.indices.numpy(force=True)

    is_linked = cosines > 0
    return csr_array((cosines[is_linked], nearest[is_linked], offsets_of(is_linked.sum(1))), (count, count))

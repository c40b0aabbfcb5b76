"""Finds each document's nearest others, in time that grows as the number of documents to the power 1.5.

The documents are clustered into *cells*, and each is compared only with those in the few cells nearest to it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import Ragged, offsets_of, positions_in_rows

PROBES = 12  # cells that a document searches
ROUNDS = 3  # of k-means
LARGEST_CELL = 3  # times the mean size; a larger one is cut up, so that no corpus takes quadratic time
ROWS_AT_ONCE = 4096
NO_NEIGHBOUR = -2.0  # below every cosine


class Neighbours(NamedTuple):
    """Edges from similar documents, in the order of their targets."""

    sources: np.ndarray  # rows of the vectors
    targets: np.ndarray  # positions among the queries
    cosines: np.ndarray


def nearest_neighbours(vectors: Tensor, queries: np.ndarray, count: int) -> Neighbours:
    """About the `count` nearest other rows of each query. Up to `PROBES`² vectors, the search is exact.

    Args:
        vectors: [documents, width], of length 1.
        queries: the rows whose neighbours are wanted.
        count: the most neighbours of each.
    """
    device = vectors.device
    cells = _cells(vectors)
    query_rows = torch.from_numpy(queries).to(device)
    probed = _nearest_centres(vectors[query_rows], _centres(vectors, cells), PROBES)
    probes = probed.shape[1]

    # A slot holds what one query finds in one cell.
    cosines = torch.full([probed.size, count], NO_NEIGHBOUR, device=device)
    sources = torch.zeros([probed.size, count], dtype=torch.int64, device=device)
    slots_of_cell = _group(probed.ravel(), len(cells))
    for cell in np.flatnonzero(slots_of_cell.lengths).tolist():
        members = torch.from_numpy(cells[cell]).to(device)
        slots = torch.from_numpy(slots_of_cell[cell]).to(device)
        rows = query_rows[slots // probes]
        products = vectors[rows] @ vectors[members].T
        products.masked_fill_(rows[:, None] == members, NO_NEIGHBOUR)
        found = min(count, len(members))
        best = products.topk(found)
        cosines[slots, :found] = best.values
        sources[slots, :found] = members[best.indices]

    best = cosines.view(len(queries), probes * count).topk(count)
    nearest = sources.view(len(queries), probes * count).gather(1, best.indices).numpy(force=True)
    best_cosines = best.values.numpy(force=True)
    exists = best_cosines > NO_NEIGHBOUR
    return Neighbours(nearest[exists], np.nonzero(exists)[0], best_cosines[exists])


def _cells(vectors: Tensor) -> Ragged:
    """The rows in each cell. There are about as many cells as rows in each, and none is empty."""
    count = math.isqrt(len(vectors))
    centres = vectors[torch.from_numpy(np.arange(count) * len(vectors) // count).to(vectors.device)]
    for _ in range(ROUNDS):
        cells = _group(_nearest_centres(vectors, centres, 1).ravel(), len(centres))
        starts = np.flatnonzero(positions_in_rows(cells.lengths) % (LARGEST_CELL * count) == 0)
        cells = Ragged(cells.values, np.append(starts, len(vectors)))
        centres = _centres(vectors, cells)
    return cells


def _centres(vectors: Tensor, cells: Ragged) -> Tensor:
    """[cells, width], of length 1."""
    rows, starts = (torch.from_numpy(array).to(vectors.device) for array in (cells.values, cells.offsets[:-1]))
    return functional.normalize(functional.embedding_bag(rows, vectors, starts, mode="sum"))


def _nearest_centres(vectors: Tensor, centres: Tensor, count: int) -> np.ndarray:
    """[vectors, count], or fewer columns if there are fewer centres."""
    count = min(count, len(centres))
    nearest = [(some @ centres.T).topk(count).indices for some in vectors.split(ROWS_AT_ONCE)]
    return torch.cat(nearest).numpy(force=True)


def _group(group_of_item: np.ndarray, groups: int) -> Ragged:
    """The items in each group."""
    sizes = np.bincount(group_of_item, minlength=groups)
    return Ragged(np.argsort(group_of_item, kind="stable"), offsets_of(sizes))

"""Each document's word graph (CoGraphNet, eq. 1): its distinct words, linked within a sliding window."""

from typing import NamedTuple

import numpy as np

from gfnet.config import WordSettings
from gfnet.data.ragged import Ragged, offsets_of, owners, places
from gfnet.features.words import UNKNOWN


class WordGraphs(NamedTuple):
    nodes: Ragged  # each document's distinct words
    first_places: np.ndarray  # where each node's word first occurs in its document
    edge_index: np.ndarray  # [2, E], both ways; a pair of words has an edge for each time that it occurs
    weights: np.ndarray


def position_weight(rho: np.ndarray | int, settings: WordSettings) -> np.ndarray | float:
    """Eq. 1."""
    return settings.alpha * rho / settings.window + (1 - settings.alpha) * (settings.window - rho) / settings.window


def _pair_weights(place: np.ndarray, length: np.ndarray, gap: int, settings: WordSettings) -> np.ndarray:
    """The weight of the words at `place` and `gap` later, summed over the windows that hold both."""
    weights = np.zeros(len(place))
    for offset in range(settings.window - gap):
        fits = (offset <= place) & (place - offset <= np.maximum(0, length - settings.window))
        rho = offset if settings.position_weights == "literal" else gap
        weights += fits * (1 if settings.position_weights == "none" else position_weight(rho, settings))
    return weights


def word_graphs(documents: Ragged, settings: WordSettings) -> WordGraphs:
    """Unknown words take no room. A document shorter than the window is one window."""
    first_places = places(documents.lengths)[documents.values != UNKNOWN]
    known = documents.where(documents.values != UNKNOWN)
    owner, place = owners(known.lengths), places(known.lengths)
    _, first, node = np.unique(owner << 32 | known.values, return_index=True, return_inverse=True)
    pairs, weights, length = [], [], known.lengths[owner]
    for gap in range(1, settings.window):
        left = np.flatnonzero(place + gap < length)
        weight = _pair_weights(place[left], length[left], gap, settings)
        linked = (weight > 0) & (node[left] != node[left + gap])
        pairs.append(np.stack([node[left], node[left + gap]])[:, linked])
        weights.append(weight[linked])
    nodes = Ragged(known.values[first], offsets_of(np.bincount(owner[first], minlength=len(known))))
    edge_index = np.hstack([*pairs, *(pair[::-1] for pair in pairs)])
    return WordGraphs(nodes, first_places[first], edge_index, np.concatenate(2 * weights).astype(np.float32))

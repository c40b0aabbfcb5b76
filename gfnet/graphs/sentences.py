"""Each document's sentence graph (CoGraphNet, eqs. 4 and 5)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import offsets_of, owners, places


def gated_position(place: np.ndarray) -> np.ndarray:
    """Eq. 4, with the first sentence at 0."""
    return np.tanh(1 / (place + 1))


@torch.no_grad()
def sentence_graphs(vectors: Tensor, counts: np.ndarray, position_weights: bool) -> tuple[Tensor, Tensor]:
    """The `edge_index` and weights (eq. 5) of all pairs of a document's sentences whose cosine is positive."""
    document = owners(counts**2)
    pairs = np.stack(np.divmod(places(counts**2), counts[document]))
    weights = torch.cat([(unit @ unit.T).flatten() for unit in functional.normalize(vectors).split(counts.tolist())])
    if position_weights:
        weights *= torch.from_numpy(gated_position(pairs).prod(0)).to(weights)
    edge_index = torch.from_numpy(pairs[::-1] + offsets_of(counts)[document]).to(vectors.device)
    return edge_index[:, weights > 0], weights[weights > 0]

"""The nodes' halves of a GAT's attention scores."""

import torch
from torch import Tensor
from torch.nn import functional

MANY_NODES = 256


def node_scores(values: Tensor, *vectors: Tensor) -> tuple[Tensor, ...]:
    """a · z for each head: values [nodes, H, D] and attention vectors [1, H, D] to one [nodes, H] for each vector."""
    if not torch.compiler.is_compiling() and values.size(0) < MANY_NODES:
        return tuple((values * vector).sum(-1) for vector in vectors)
    # One block-diagonal product passes over the values only once, and makes no tensor as large as them.
    heads = values.size(1)
    diagonal = torch.eye(heads, dtype=vectors[0].dtype, device=values.device)[:, :, None]
    blocks = torch.cat(vectors)[:, None] * diagonal  # [vectors, H, H, D]
    weight = blocks.flatten(2).flatten(0, 1)
    return functional.linear(values.flatten(1), weight).split(heads, dim=1)

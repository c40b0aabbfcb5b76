"""What the implementations of graph attention take and give."""

from typing import Any, NamedTuple

from torch import Tensor

DRAW_BITS = 24
RECORD = 4  # the backward pass reads a target's score, peak, 1 / total and <dO, O> in one gather


def draw(seed: Any, edge: Any, head: Any) -> Any:
    """A `DRAW_BITS`-bit hash for dropout, so that the backward pass can redo the mask unstored.

    It uses operators alone and never overflows int64, so it runs on tensors and under Numba.
    """
    x = ((edge + seed) & 0xFFFFFFFF) * 0x21F0AAAD & 0xFFFFFFFF
    x = ((x ^ (x >> 15) ^ seed) + head * 0x1B873593 & 0xFFFFFFFF) * 0x735A2D97 & 0xFFFFFFFF
    x = (x ^ (x >> 15)) * 0x21F0AAAD & 0xFFFFFFFF
    return x >> (32 - DRAW_BITS)


class Problem(NamedTuple):
    values: Tensor  # [sources, H, D]
    source_scores: Tensor  # [sources, H]
    target_scores: Tensor  # [targets, H]
    bias: Tensor | None  # [E], added after the LeakyReLU
    edge_scores: Tensor | None  # [E, H], added before it
    seed: Tensor | None  # int64 [1], below 2**31; None without dropout
    slope: float
    dropout: float

    @property
    def threshold(self) -> int:
        """An attention weight is kept when its draw is at least this."""
        return round(self.dropout * 2**DRAW_BITS)

    @property
    def keep_scale(self) -> float:
        return 1 / (1 - self.dropout)


class Softmax(NamedTuple):
    """A forward pass, in fp32. Peak and total stay apart: log-sum-exp loses digits at large scores."""

    output: Tensor  # [targets, H, D]; the backward pass subtracts <dO, O>, and 16 bits would cancel badly
    peak: Tensor  # [targets, H] the largest score
    total: Tensor  # [targets, H] the sum of exp(score - peak)


class Gradients(NamedTuple):
    """Each in the dtype of its input."""

    values: Tensor
    source_scores: Tensor
    target_scores: Tensor
    bias: Tensor | None
    edge_scores: Tensor | None

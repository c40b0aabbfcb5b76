"""What the implementations of the SwiGLU-GRU take and give.

G is the number of gates and W the hidden width. Products hold the gates side by side, in the
order r, z, p, q, of which the first three are `torch.nn.GRUCell`'s.
"""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Candidate = Literal["swiglu", "swiglu-unbounded", "tanh"]
GATES = {"swiglu": 4, "swiglu-unbounded": 4, "tanh": 3}


def count_gates(candidate: str) -> int:
    if candidate not in GATES:
        raise ValueError(f"candidate must be one of {', '.join(GATES)}, not {candidate!r}")
    return GATES[candidate]


class Step(NamedTuple):
    """The inputs of the cell, or their gradients."""

    x: Tensor  # [rows, X]
    h: Tensor  # [rows, W]
    weight_ih: Tensor  # [G·W, X]
    weight_hh: Tensor  # [G·W, W]
    bias_ih: Tensor  # [G·W]
    bias_hh: Tensor  # [G·W]


class Scan(NamedTuple):
    """Rows lie as in a `PackedSequence`: by time, then by sequence, longest first.

    The second direction, if there is one, runs from each sequence's end to its start.
    """

    a: Tensor  # [rows, directions, G·W] the input's products, with their bias
    start: Tensor  # [directions, sequences, W]
    weight_hh: Tensor  # [directions, G·W, W]
    bias_hh: Tensor  # [directions, G·W]
    batch_sizes: Tensor  # int64 [steps], on the CPU

    def timetable(self) -> tuple[np.ndarray, np.ndarray]:
        """Each sequence's length, [sequences], and each step's first row, [steps + 1]."""
        sizes = self.batch_sizes.numpy()
        lengths = np.searchsorted(-sizes, -np.arange(self.start.size(1)))
        return lengths, np.concatenate([[0], sizes.cumsum()])


class Trace(NamedTuple):
    """A scan's forward pass."""

    states: Tensor  # [rows, directions, W]
    final: Tensor  # like `start`
    previous: Tensor  # like `states`: the state that each step read
    b: Tensor  # like `a`: the products of `previous`, as the backward pass will read them

    @classmethod
    def empty(cls, scan: Scan) -> "Trace":
        rows, directions, _ = scan.a.shape
        states = scan.a.new_empty(rows, directions, scan.start.size(2))
        return cls(states, scan.a.new_empty(scan.start.shape), torch.empty_like(states), scan.a.new_empty(scan.a.shape))


class ProductGradients(NamedTuple):
    """The gradients of both products, and of the state that came in."""

    a: Tensor
    b: Tensor
    h: Tensor

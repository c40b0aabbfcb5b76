"""Puts encoders' vectors on one scale."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Normalise(nn.Module):
    """Centres vectors and scales each encoder's part to unit RMS.

    Encoders differ in scale by orders of magnitude, and most of each vector is common to all texts.
    """

    mean: Tensor

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.widths = widths
        self.register_buffer("mean", torch.zeros(sum(widths)))

    @classmethod
    def standard(cls, vectors: Tensor, widths: list[int]) -> Tensor:
        """The vectors, normalised by their own mean."""
        return cls(widths).to(vectors.device).fit(vectors)(vectors)

    def fit(self, vectors: Tensor) -> "Normalise":
        self.mean.copy_(vectors.sum(0) / max(1, len(vectors)))
        return self

    def forward(self, vectors: Tensor) -> Tensor:
        if not self.widths:  # a model without encoders
            return vectors
        parts = (vectors - self.mean).split(self.widths, dim=1)
        return torch.cat([functional.rms_norm(part, part.shape[1:], eps=1e-8) for part in parts], dim=1)

"""Small layers that several views use."""

import torch
from torch import nn

from gfnet.encoders.fused import NARROWEST
from gfnet.hardware import arithmetic_on
from gfnet_kernels.transformer.linear import Int16Linear


def zero_embedding(rows: int, width: int) -> nn.Embedding:
    """A table of learned vectors that start from zero."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


def quickest_linear(inputs: int, device: torch.device, precision: str) -> type[nn.Linear]:
    """The layer that trains a projection of that many inputs: in int16 where the encoders would run in it."""
    if inputs >= NARROWEST and arithmetic_on(device, precision) == "int16":
        return Int16Linear
    return nn.Linear

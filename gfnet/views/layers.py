"""Small layers that several views use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.encoders.fused import NARROWEST
from gfnet.hardware import arithmetic_on
from gfnet_kernels.transformer.linear import Int16Linear

SOFTNESS = 0.05  # estimates of a probability within about this of zero are lifted above it
LEAST_PROBABILITY = 0.002


def logits_of_estimates(estimates: Tensor, multilabel: bool) -> Tensor:
    """Logits from least-squares estimates [documents, classes] of the probabilities, which may leave 0 to 1.

    As they are, such estimates hardly tell an unlikely class from an impossible one, and the fusion finds little use
    for them.
    """

    def log_of(probabilities: Tensor) -> Tensor:
        return (functional.softplus(probabilities, beta=1 / SOFTNESS) + LEAST_PROBABILITY).log()

    if multilabel:
        return log_of(estimates) - log_of(1 - estimates)
    return log_of(estimates)


def zero_embedding(rows: int, width: int) -> nn.Embedding:
    """A table of learned vectors that start from zero."""
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False)


def quickest_linear(inputs: int, device: torch.device, precision: str) -> type[nn.Linear]:
    """The layer that trains a projection of that many inputs: in int16 where the encoders would run in it."""
    if inputs >= NARROWEST and arithmetic_on(device, precision) == "int16":
        return Int16Linear
    return nn.Linear

"""The processes of a run. A single process is a run of one rank."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from gfnet.encoders.stack import EncoderStack


def launched() -> bool:
    """Whether `deepspeed` or `torchrun` started this process."""
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    distributed: bool = False

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds the tensor up over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def encode(self, encoders: EncoderStack, texts: Sequence[str], what: str, cached: bool = False) -> Tensor:
        """Every rank encodes its share of the texts and gets all the vectors."""
        share = slice(self.rank, None, self.size)
        vectors = torch.zeros(len(texts), sum(encoders.widths), device=self.device)
        vectors[share] = encoders.encode(texts[share], cached=cached, what=what).vectors.to(self.device)
        return self.sum(vectors)

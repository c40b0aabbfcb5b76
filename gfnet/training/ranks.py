"""The processes of a run. A single process is a run of one rank."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.ragged import Ragged, offsets_of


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

    def share_first(self, tensor: Tensor) -> None:
        """Overwrites the tensor with the first rank's."""
        if self.size > 1:
            distributed.broadcast(tensor, 0)

    def gather(self, value: Any) -> list[Any]:
        """Each rank's small value."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def random_state(self) -> dict[str, Tensor]:
        on_gpu = {"cuda": torch.cuda.get_rng_state(self.device)} if self.device.type == "cuda" else {}
        return {"cpu": torch.get_rng_state(), **on_gpu}

    def set_random_state(self, state: Mapping[str, Tensor]) -> None:
        if "cpu" in state:
            torch.set_rng_state(state["cpu"].clone())
        if "cuda" in state and self.device.type == "cuda":
            torch.cuda.set_rng_state(state["cuda"].clone(), self.device)

    def encode(
        self, encoders: EncoderStack, texts: Sequence[str], what: str, cached: bool = False, sentences: bool = False
    ) -> Encoded:
        """Every rank encodes its share of the texts and gets all the vectors."""
        own = encoders.encode(texts[self.rank :: self.size], cached=cached, what=what, sentences=sentences)
        if self.size == 1:
            return own.to(self.device)
        rows = np.arange(self.rank, len(texts), self.size)
        offsets = offsets_of(self._join(own.sentences.lengths, rows, len(texts)).cpu())
        places = Ragged(np.arange(offsets[-1]), offsets).take(rows).values
        joined = Ragged(self._join(own.sentences.values, places, offsets[-1]).cpu().numpy(), offsets)
        return Encoded(self._join(own.vectors, rows, len(texts)), joined)

    def _join(self, own: Tensor | np.ndarray, rows: np.ndarray, count: int) -> Tensor:
        part = torch.as_tensor(own, device=self.device)
        whole = part.new_zeros(count, *part.shape[1:])
        whole[rows] = part
        return self.sum(whole)

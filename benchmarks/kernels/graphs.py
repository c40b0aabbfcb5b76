"""The graphs of the attention benchmark: generated ones, and those that `prepare` saved."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

FOLDER = Path("build/graphs")
REAL = ("mr", "r52", "ohsumed")
# Nodes, edges, and the skew: a node's number is a uniform draw to this power.
GENERATED = {"tiny": (40, 700, 3), "uniform": (20_000, 640_000, 1), "power-law": (1_000_000, 50_000_000, 3)}


class Edges(NamedTuple):
    index: Tensor  # [2, E], sorted by target and then by source
    nodes: tuple[int, int]  # sources, targets

    @property
    def offsets(self) -> Tensor:
        return torch.searchsorted(self.index[1], torch.arange(self.nodes[1] + 1, device=self.index.device))


def load_graph(name: str, folder: Path, device: torch.device) -> Edges:
    if name in GENERATED:
        nodes, edges, skew = GENERATED[name]
        generator = torch.Generator(device).manual_seed(0)
        ends = (torch.rand(2, edges, generator=generator, device=device, dtype=torch.float64) ** skew * nodes).long()
        ends = torch.randperm(nodes, generator=generator, device=device)[ends]
        return Edges(ends[:, (ends[1] * nodes + ends[0]).argsort()], (nodes, nodes))
    with np.load(folder / f"{name}.npz") as file:
        sources = torch.tensor(file["sources"])
        offsets = torch.tensor(file["offsets"])
        count = int(file["count"])
    index = torch.stack([sources.long(), torch.repeat_interleave(offsets.long().diff())])
    return Edges(index.to(device), (count, len(offsets) - 1))

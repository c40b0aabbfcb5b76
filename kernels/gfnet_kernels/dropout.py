"""Dropout masks for a CPU, where drawing a number for each element costs as much as a layer."""

import torch
from torch import Tensor, nn

TABLE = 2**13


def draw_masks(rows: int, width: int, p: float) -> tuple[Tensor, Tensor]:
    """A table of 0 and 1 / (1 − p), and a random start in it for each row. A row's mask is the `width` from there."""
    if not rows:
        return torch.empty(0), torch.empty(0, dtype=torch.int64)
    return (torch.rand(TABLE + width) >= p) / (1 - p), torch.randint(TABLE, (rows,))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and input.is_cpu and input.numel() > TABLE):
            return super().forward(input)
        width = input.size(-1)
        table, starts = draw_masks(input.numel() // width, width, self.p)
        return input * table.to(input.dtype).unfold(0, width, 1).index_select(0, starts).view(input.shape)

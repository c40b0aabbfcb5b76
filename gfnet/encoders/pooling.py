"""Adds up the token states of each document or sentence."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import offsets_of, owners
from gfnet.hardware.transfer import to_device


class Groups(NamedTuple):
    """Rows, each in one group. The fields are NumPy arrays until `to_device` makes tensors of them."""

    group_of_row: Any  # [rows]
    rows: Any  # [rows], listed group by group
    starts: Any  # [groups], where each group starts in that list
    sizes: Any  # fp32 [groups]

    @classmethod
    def of(cls, group_of_row: np.ndarray, count: int) -> "Groups":
        """`group_of_row` holds numbers below `count`."""
        sizes = np.bincount(group_of_row, minlength=count)
        rows = np.argsort(group_of_row, kind="stable")
        return cls(group_of_row, rows, offsets_of(sizes)[:-1], sizes.astype(np.float32))


class _SumGroups(torch.autograd.Function):
    """`embedding_bag` is torch's quickest sum that needs no atomics, but its own backward pass sorts the rows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, groups: Groups) -> Tensor:
        ctx.group_of_row = groups.group_of_row
        return functional.embedding_bag(groups.rows, values.detach(), groups.starts, mode="sum")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream.index_select(0, ctx.group_of_row), None


def sum_groups(values: Tensor, groups: Groups) -> Tensor:
    """[rows, width] to [groups, width], with gradient. The groups are on the values' device."""
    return _SumGroups.apply(values, groups)


def mean_of_groups(values: Tensor, groups: Groups) -> Tensor:
    """[rows, width] to [groups, width], with gradient. No group is empty."""
    return sum_groups(values, groups) / groups.sizes[:, None]


def sum_runs(values: Tensor, lengths: np.ndarray) -> Tensor:
    """Adds up neighbouring rows: [sum of `lengths`, width] to [len(lengths), width]."""
    return sum_groups(values, to_device(Groups.of(owners(lengths), len(lengths)), values.device))

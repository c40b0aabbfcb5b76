"""Moves gradients and weights between the ranks in buckets: runs of parameters that lie end to end and travel together.

At ZeRO stages 1 and 2 every rank holds all weights of a bucket, and updates one equal piece of them, its shard.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors

from gfnet.distributed import Ranks
from gfnet.training.collectives import Transfer, all_gather, reduce_scatter
from gfnet.training.joint import JointModule

# In elements. A GPU gains from few launches, and a CPU from a bucket that stays in its cache.
GPU_BUCKET = 25_000_000
CPU_BUCKET = 2_000_000
MOST_UNDER_WAY = 2  # buckets, each of which holds a buffer of its whole size


class Contents(NamedTuple):
    """What goes into one bucket."""

    parameters: list[nn.Parameter]  # those of one optimiser group lie together
    groups: list[int]  # the number of each one's group
    dtype: torch.dtype  # in which they and their gradients are sent


def sent_in_bf16(module: JointModule, ranks: Ranks) -> set[Tensor]:
    """The matrices that every rank rounds to bf16 before it uses them. All ranks call this together."""
    matrices: set[Tensor] = set()
    for encoder in module.encoders.members if module.encoders is not None else ():
        if all(ranks.all_gather(encoder.arithmetic == "bf16")):  # their cards may differ
            matrices.update(layer.weight for layer in encoder.modules() if isinstance(layer, nn.Linear))
    return matrices


def plan_buckets(module: JointModule, groups: Sequence[dict[str, Any]], ranks: Ranks) -> list[Contents]:
    """Deals out the optimiser groups' parameters, in about the order in which a backward pass reaches them."""
    group_of = {parameter: number for number, group in enumerate(groups) for parameter in group["params"]}
    in_bf16 = sent_in_bf16(module, ranks)
    full_size = CPU_BUCKET if ranks.device.type == "cpu" else GPU_BUCKET
    filling: dict[torch.dtype, list[nn.Parameter]] = {}
    buckets = []

    def close(dtype: torch.dtype) -> None:
        parameters = sorted(filling.pop(dtype), key=group_of.__getitem__)
        buckets.append(Contents(parameters, [group_of[parameter] for parameter in parameters], dtype))

    for parameter in reversed(module.trained.values()):
        dtype = torch.bfloat16 if parameter in in_bf16 else torch.float32
        filling.setdefault(dtype, []).append(parameter)
        if sum(map(torch.numel, filling[dtype])) >= full_size:
            close(dtype)
    for dtype in list(filling):
        close(dtype)
    return buckets


class Bucket:
    """One bucket on one rank.

    Args:
        contents: its parameters, which are views of `weights`.
        weights: all of them end to end in fp32, with zeros up to a length that the ranks divide.
        shard: this rank's piece of the master weights, which are never rounded.
        ranks: of the run.
    """

    def __init__(self, contents: Contents, weights: Tensor, shard: Tensor, ranks: Ranks) -> None:
        self.parameters, self.groups, self.dtype = contents
        self.weights = weights.detach()
        self.shard = shard.detach()
        self.ranks = ranks
        self.padding = len(weights) - sum(map(torch.numel, self.parameters))
        self.gradient = torch.zeros_like(self.shard)  # summed over the ranks and the step's micro-batches
        self.has_gradient = False  # whether that is this step's

    def spans(self) -> Iterator[tuple[int, slice]]:
        """The number of each optimiser group that has weights in the shard, and where they lie in it."""
        start = -self.ranks.rank * len(self.shard)
        sizes = zip(self.groups, map(torch.numel, self.parameters), strict=True)
        for group, members in groupby(sizes, key=lambda member: member[0]):
            stop = start + sum(size for _, size in members)
            if group == self.groups[-1]:
                stop += self.padding
            if stop > 0 and start < len(self.shard):
                yield group, slice(max(start, 0), stop)
            start = stop

    def send_gradient(self) -> Transfer:
        """Takes the gradients away from the parameters. One that has none counts as zero."""
        flat = torch.empty_like(self.weights, dtype=self.dtype)
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in self.parameters]
        torch._foreach_copy_(_unflatten_dense_tensors(flat, gradients), gradients)
        if self.padding:
            flat[-self.padding :].zero_()
        for parameter in self.parameters:
            parameter.grad = None
        return reduce_scatter(flat, self.ranks)

    def receive_gradient(self, transfer: Transfer) -> None:
        for term in transfer.wait():
            if self.has_gradient:
                self.gradient.add_(term)
            else:
                self.gradient.copy_(term)
            self.has_gradient = True

    def send_weights(self) -> Transfer:
        """The sender rounds its own piece too, so that all ranks hold the same weights."""
        is_rounded = self.dtype != self.weights.dtype
        flat = torch.empty_like(self.weights, dtype=self.dtype) if is_rounded else self.weights
        flat.view(self.ranks.size, -1)[self.ranks.rank].copy_(self.shard)
        return all_gather(flat, self.ranks)

    def receive_weights(self, transfer: Transfer) -> None:
        [flat] = transfer.wait()
        if flat is not self.weights:
            self.weights.copy_(flat)


class Exchange:
    """Sends some buckets, always in their order, since all ranks must agree on it.

    Args:
        buckets: in about the order in which a backward pass completes them.
    """

    def __init__(self, buckets: list[Bucket]) -> None:
        self.buckets = buckets
        self._hooks: list[Any] = []
        self._under_way: deque[tuple[Bucket, Transfer]] = deque()
        self._start_round()

    def send_during_backward(self) -> None:
        """From now on a bucket leaves as soon as it is complete, and those before it have left."""
        for number, bucket in enumerate(self.buckets):
            hook = partial(self._note_gradient, number)
            self._hooks += [parameter.register_post_accumulate_grad_hook(hook) for parameter in bucket.parameters]

    def reduce_gradients(self) -> None:
        """Adds all ranks' gradients to the shards', and leaves the parameters without any."""
        while self._sent < len(self.buckets):
            self._send_next_gradient()
        self._receive_gradients(leave=0)
        self._start_round()

    def gather_weights(self) -> None:
        """Gives every rank the weights of all shards."""
        under_way: deque[tuple[Bucket, Transfer]] = deque()
        for bucket in self.buckets:
            under_way.append((bucket, bucket.send_weights()))
            if len(under_way) > MOST_UNDER_WAY:
                Bucket.receive_weights(*under_way.popleft())
        for bucket, transfer in under_way:
            bucket.receive_weights(transfer)

    def forget_gradients(self) -> None:
        for bucket in self.buckets:
            bucket.has_gradient = False

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _start_round(self) -> None:
        self._sent = 0
        self._missing = [len(bucket.parameters) for bucket in self.buckets]  # gradients

    def _note_gradient(self, number: int, _: Tensor) -> None:
        self._missing[number] -= 1
        while self._sent < len(self.buckets) and not self._missing[self._sent]:
            self._send_next_gradient()

    def _send_next_gradient(self) -> None:
        bucket = self.buckets[self._sent]
        self._under_way.append((bucket, bucket.send_gradient()))
        self._sent += 1
        self._receive_gradients(leave=MOST_UNDER_WAY)

    def _receive_gradients(self, leave: int) -> None:
        """Waits for the oldest buckets, until only that many are under way."""
        while len(self._under_way) > leave:
            bucket, transfer = self._under_way.popleft()
            bucket.receive_gradient(transfer)

"""Makes each step's batches on the host, ahead of the step, and moves them to the device in one copy."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from gfnet.features.base import Array
from gfnet.graphs.partition import ABSENT
from gfnet.hardware.transfer import to_device
from gfnet.launch import ranks_on_this_machine
from gfnet.training.batches import BatchSampler, StepPlan
from gfnet.training.joint import Batch, JointModule

STEPS_AHEAD = 2


class MicroBatch(NamedTuple):
    batch: Batch
    positions: Array  # of its documents in the step; none if it only keeps this rank in step with the others


class Step(NamedTuple):
    """All that a step reads, apart from the bank, which earlier steps may still change."""

    micro_batches: list[MicroBatch]  # this rank's
    documents: int  # over all ranks
    tokens: int  # likewise
    banked: Array  # the positions in the step of the documents that this rank's bank holds
    bank_positions: Array  # theirs in the bank


class Loader:
    """Turns a sampler's plans into tensors.

    Args:
        sampler: plans the steps.
        module: collates them. It is not the copy that an engine shards, and none of its tensors is read.
    """

    def __init__(self, sampler: BatchSampler, module: JointModule) -> None:
        self.sampler = sampler
        self.module = module
        self.device = sampler.data.ranks.device

    def steps(self, epoch: int, skipped: int = 0) -> Iterator[Step]:
        """The steps of that epoch, after the first `skipped`, on the device."""
        plans = self.sampler.steps(epoch, skipped)
        steps = self._collate_ahead(plans) if _has_spare_core(self.device) else map(self._collate, plans)
        for step in steps:
            yield to_device(step, self.device)

    def _collate_ahead(self, plans: Iterator[StepPlan]) -> Iterator[Step]:
        with ThreadPoolExecutor(1, thread_name_prefix="gfnet-loader") as thread:
            coming: deque[Future[Step]] = deque()
            for plan in plans:
                coming.append(thread.submit(self._collate, plan))
                if len(coming) > STEPS_AHEAD:
                    yield coming.popleft().result()
            for step in coming:
                yield step.result()

    def _collate(self, plan: StepPlan) -> Step:
        data = self.sampler.data
        micro_batches = [
            MicroBatch(self.module.collate(data, each.context, each.tokens), each.positions)
            for each in plan.micro_batches
        ]
        bank_positions = data.partition.position_of[plan.rows].astype(np.int64)
        banked = np.flatnonzero(bank_positions != ABSENT)
        return Step(micro_batches, len(plan.rows), plan.tokens, banked, bank_positions[banked])


def _has_spare_core(device: torch.device) -> bool:
    """On a CPU whose cores torch already keeps busy, another thread only gets in their way."""
    busy_cores = torch.get_num_threads() * ranks_on_this_machine()
    return device.type != "cpu" or busy_cores < (os.cpu_count() or 1)

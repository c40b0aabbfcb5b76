"""Assigns the labelled documents to steps, and each step's documents to ranks and micro-batches.

The order derives from the seed, the epoch and the parts alone, so every rank computes the same plan.
"""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gfnet.config import Schedule, TuningSchedule
from gfnet.data.ragged import positions_in_rows
from gfnet.distributed import Ranks
from gfnet.encoders.windows import Excerpts, Windows
from gfnet.graphs.partition import holders
from gfnet.views.base import SamplingContext
from gfnet.views.training_set import TrainingSet

MIN_STEPS = 8  # in an epoch, so that a small corpus still trains, and most of it still sends messages
CPU_BATCH_TOKENS = 2048
GPU_BYTES_PER_TOKEN = 2**22  # a few times what two base-size encoders keep for the backward pass


def micro_batch_tokens(schedule: TuningSchedule, ranks: Ranks) -> int:
    """The size of a micro-batch while tuning. All ranks call this together, since unlike cards must still agree."""
    if schedule.batch_tokens is not None:
        return schedule.batch_tokens
    tokens = CPU_BATCH_TOKENS
    if ranks.device.type == "cuda":
        tokens = torch.cuda.get_device_properties(ranks.device).total_memory // GPU_BYTES_PER_TOKEN
    return min(ranks.all_gather(tokens))


def split_evenly(costs: np.ndarray, count: int) -> list[np.ndarray]:
    """Splits items into groups of about equal cost: the dearest left joins the cheapest group. One may be empty."""
    if count == 1:
        return [np.arange(len(costs))]
    group_of = np.empty(len(costs), np.int64)
    loads = [(0, group) for group in range(count)]
    for item in np.argsort(-costs, kind="stable"):
        load, group = loads[0]
        group_of[item] = group
        heapq.heapreplace(loads, (load + costs[item], group))
    return [np.flatnonzero(group_of == group) for group in range(count)]


def interleave(rows: np.ndarray, part_of: np.ndarray, parts: int) -> np.ndarray:
    """Keeps each part's order, and spreads its rows evenly, so that each step gets its share of each part."""
    by_part = np.argsort(part_of, kind="stable")
    part = part_of[by_part]
    sizes = np.bincount(part_of, minlength=parts)
    progress = (positions_in_rows(sizes) + (part + 0.5) / parts) / sizes[part]  # through its part, from 0 to 1
    return rows[by_part[np.argsort(progress, kind="stable")]]


class MicroBatchPlan(NamedTuple):
    positions: np.ndarray  # of its documents in the step; none if it only keeps this rank in step with the others
    context: SamplingContext
    tokens: list[Windows]  # for each tuned encoder


class StepPlan(NamedTuple):
    rows: np.ndarray  # of the corpus, over all ranks
    micro_batches: list[MicroBatchPlan]  # this rank's
    tokens: int  # that the encoders read, over all ranks; with frozen encoders, words


class _Share(NamedTuple):
    number: int  # over all ranks' micro-batches of the step
    part: int
    positions: np.ndarray


class BatchSampler:
    """Plans the steps of a training job. All ranks make it together, and from then on it does not communicate.

    Args:
        data: the training documents.
        tokens: the whole corpus's windows for each encoder, if the encoders are tuned.
        schedule: gives the sizes of a step.
        seed: of the order and of all sampling.
        by_part: whether a micro-batch keeps to one part of the corpus graph, as the corpus view needs.
    """

    def __init__(
        self, data: TrainingSet, tokens: list[Windows], schedule: Schedule, seed: int, by_part: bool = True
    ) -> None:
        self.data = data
        self.tokens = tokens
        self.schedule = schedule
        self.seed = seed
        self.by_part = by_part
        self.batch_tokens = micro_batch_tokens(schedule, data.ranks) if isinstance(schedule, TuningSchedule) else 0

    @property
    def steps_per_epoch(self) -> int:
        documents = len(self.data.labelled)
        steps = max(MIN_STEPS, -(-documents // self.schedule.batch_size))
        return min(documents, steps)

    def steps(self, epoch: int, skipped: int = 0) -> Iterator[StepPlan]:
        """The steps of that epoch, after the first `skipped`."""
        partition = self.data.partition
        order = np.random.default_rng([self.seed, epoch]).permutation(self.data.labelled)
        order = interleave(order, partition.part_of[order], partition.parts)
        steps = np.array_split(order, self.steps_per_epoch)
        for number, rows in enumerate(steps[skipped:], skipped + 1):
            yield self._plan(rows, np.random.default_rng([self.seed, epoch, number]))

    def _plan(self, rows: np.ndarray, rng: np.random.Generator) -> StepPlan:
        excerpts: list[Excerpts] = []
        if isinstance(self.schedule, TuningSchedule):
            where = rng.random(len(rows))
            excerpts = [windows.excerpts(rows, self.schedule.windows, where) for windows in self.tokens]
            sizes = np.stack([excerpt.sizes for excerpt in excerpts])
            tokens = sizes.sum()
            costs = sizes.max(0)
            budget = self.batch_tokens
        else:
            offsets = self.data.documents.words.offsets
            tokens = (offsets[rows + 1] - offsets[rows]).sum()
            costs = np.ones(len(rows), np.int64)
            budget = len(rows)

        step_seed = int(rng.integers(2**63))
        micro_batches = []
        for number, part, positions in self._local_shares(rows, costs, budget):
            read = positions if len(positions) else costs.argsort()[:1]  # a row that will weigh nothing
            context = SamplingContext(rows[read], rows, np.random.default_rng([step_seed, number]), part)
            micro_batches.append(MicroBatchPlan(positions, context, [excerpt.read(read) for excerpt in excerpts]))
        return StepPlan(rows, micro_batches, int(tokens))

    def _local_shares(self, rows: np.ndarray, costs: np.ndarray, budget: int) -> list[_Share]:
        """This rank's micro-batches. Every rank must run every module equally often, so some may be empty."""
        ranks = self.data.ranks
        partition = self.data.partition
        parts = partition.parts if self.by_part else 1
        part_of = partition.part_of[rows] if self.by_part else np.zeros_like(rows)

        shares: list[list[_Share]] = [[] for _ in range(ranks.size)]
        number = 0
        for part in np.unique(part_of).tolist():
            members = np.flatnonzero(part_of == part)
            part_ranks = list(holders(part, parts, ranks))
            rounds_for_cost = -(-costs[members].sum() // (budget * len(part_ranks)))
            rounds = min(rounds_for_cost, -(-len(members) // len(part_ranks)))
            groups = split_evenly(costs[members], rounds * len(part_ranks))
            for rank, group in zip(part_ranks * rounds, groups, strict=True):
                shares[rank].append(_Share(number, part, members[group]))
                number += 1

        local = shares[ranks.rank]
        missing = max(len(each) for each in shares) - len(local)
        return local + [_Share(0, min(partition.shards), rows[:0])] * missing

"""Deals the labelled documents out to steps, parts, ranks and micro-batches.

The order derives from the seed, the epoch and the parts alone, so every rank computes the same plan.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gfnet.config import Schedule, TuningSchedule
from gfnet.data.ragged import places
from gfnet.distributed import Ranks
from gfnet.encoders.windows import Windows
from gfnet.graphs.partition import holders
from gfnet.training.learner import Batch
from gfnet.views.base import Draw
from gfnet.views.training_set import TrainingSet

MIN_STEPS = 8  # in an epoch, so that a small corpus still trains, and most of it still sends messages
CPU_BATCH_TOKENS = 2048
GPU_BYTES_PER_TOKEN = 2**22  # a few times what two base-size encoders keep for the backward pass


def _usual_batch_tokens(ranks: Ranks) -> int:
    """Ranks on unlike cards must still plan alike."""
    memory = torch.cuda.get_device_properties(ranks.device).total_memory if ranks.device.type == "cuda" else 0
    return min(ranks.all_gather(memory // GPU_BYTES_PER_TOKEN or CPU_BATCH_TOKENS))


def deal(costs: np.ndarray, hands: int) -> list[np.ndarray]:
    """Splits the items into hands of about equal cost, dearest first. A hand may be empty."""
    if hands == 1:
        return [np.arange(len(costs))]
    hand_of = np.empty(len(costs), np.int64)
    loads = [(0, hand) for hand in range(hands)]
    for item in np.argsort(-costs, kind="stable"):
        load, hand_of[item] = loads[0]
        heapq.heapreplace(loads, (load + costs[item], hand_of[item]))
    return [np.flatnonzero(hand_of == hand) for hand in range(hands)]


def interleave(rows: np.ndarray, part_of: np.ndarray, parts: int) -> np.ndarray:
    """Keeps each part's order, and spreads its rows evenly, so that each step gets its share of each part."""
    by_part, sizes = np.argsort(part_of, kind="stable"), np.bincount(part_of, minlength=parts)
    when = (places(sizes) + (part_of[by_part] + 0.5) / parts) / sizes[part_of[by_part]]
    return rows[by_part[np.argsort(when, kind="stable")]]


@dataclass(frozen=True)
class Step:
    rows: np.ndarray  # of the corpus, over all ranks
    batches: list[tuple[np.ndarray, Batch]]  # this rank's, each with its places in `rows`
    tokens: int  # that the encoders read, over all ranks; with frozen encoders, words


@dataclass(frozen=True)
class Planner:
    data: TrainingSet
    tokens: list[Windows]  # for each tuned encoder
    schedule: Schedule
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        documents = len(self.data.labelled)
        return min(documents, max(MIN_STEPS, -(-documents // self.schedule.batch_size)))

    @cached_property
    def batch_tokens(self) -> int:
        """The size of a micro-batch while tuning."""
        assert isinstance(self.schedule, TuningSchedule)
        return self.schedule.batch_tokens or _usual_batch_tokens(self.data.ranks)

    def steps(self, epoch: int, skipped: int = 0) -> Iterator[Step]:
        holding, order = self.data.holding, np.random.default_rng([self.seed, epoch]).permutation(self.data.labelled)
        order = interleave(order, holding.part_of[order], holding.parts)
        for number, rows in enumerate(np.array_split(order, self.steps_per_epoch)[skipped:], skipped + 1):
            yield self._step(rows, np.random.default_rng([self.seed, epoch, number]))

    def _hands(self, rows: np.ndarray, costs: np.ndarray, budget: int) -> list[tuple[int, int, np.ndarray]]:
        """This rank's micro-batches, each as its number over all ranks, its part and its places in `rows`.

        Every rank must run every module equally often, so some may be empty.
        """
        ranks, holding, number = self.data.ranks, self.data.holding, 0
        dealt: list[list[tuple[int, int, np.ndarray]]] = [[] for _ in range(ranks.size)]
        for part in np.unique(part_of := holding.part_of[rows]).tolist():
            own, sharing = np.flatnonzero(part_of == part), holders(part, holding.parts, ranks)
            calls = min(-(-costs[own].sum() // (budget * len(sharing))), -(-len(own) // len(sharing)))
            for rank, hand in zip([*sharing] * calls, deal(costs[own], calls * len(sharing)), strict=True):
                dealt[rank].append((number, part, own[hand]))
                number += 1
        return dealt[ranks.rank] + [(0, min(holding.pages), rows[:0])] * (max(map(len, dealt)) - len(dealt[ranks.rank]))

    def _step(self, rows: np.ndarray, rng: np.random.Generator) -> Step:
        data, device, words = self.data, self.data.ranks.device, self.data.documents.words.offsets
        excerpts, sizes, costs, budget = [], [words[rows + 1] - words[rows]], np.ones(len(rows), np.int64), len(rows)
        if isinstance(self.schedule, TuningSchedule):
            where = rng.random(len(rows))
            excerpts = [windows.excerpts(rows, self.schedule.windows, where) for windows in self.tokens]
            sizes = [excerpt.sizes for excerpt in excerpts]
            costs, budget = np.max(sizes, axis=0), self.batch_tokens

        batches, key = [], int(rng.integers(2**63))
        for number, part, hand in self._hands(rows, costs, budget):
            chosen = hand if len(hand) else costs.argsort()[:1]  # a row that will weigh nothing
            own, windows = rows[chosen], [excerpt.read(chosen) for excerpt in excerpts]
            labels, draw = (
                torch.from_numpy(data.labels[own]),
                Draw(own, rows, np.random.default_rng([key, number]), part),
            )
            batches.append((hand, Batch(data.documents.take(own).to(device), windows, labels.to(device), draw)))
        return Step(rows, batches, int(np.sum(sizes)))

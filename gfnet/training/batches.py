"""Deals the labelled documents out to steps, ranks and micro-batches.

The order derives from the seed and the epoch alone, so every rank computes the same plan.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gfnet.config import Schedule, TuningSchedule
from gfnet.encoders.windows import Windows
from gfnet.training.learner import Batch
from gfnet.training.ranks import Ranks
from gfnet.views.base import Draw, TrainingSet

MIN_STEPS = 8  # in an epoch, so that a small corpus still trains, and most of it still sends messages
BATCH_TOKENS = {"cpu": 2048, "cuda": 8192}


def deal(costs: np.ndarray, hands: int) -> list[np.ndarray]:
    """Splits the items into hands of about equal cost, dearest first. A hand may be empty."""
    hand_of = np.empty(len(costs), np.int64)
    loads = [(0, hand) for hand in range(hands)]
    for item in np.argsort(-costs, kind="stable"):
        load, hand_of[item] = loads[0]
        heapq.heapreplace(loads, (load + costs[item], hand_of[item]))
    return [np.flatnonzero(hand_of == hand) for hand in range(hands)]


@dataclass(frozen=True)
class Step:
    rows: np.ndarray  # of the training set, over all ranks
    batches: list[tuple[np.ndarray, Batch]]  # this rank's, each with its places in `rows`
    tokens: int  # that the encoders read, over all ranks; with frozen encoders, words


@dataclass(frozen=True)
class Planner:
    data: TrainingSet
    tokens: list[Windows]  # for each tuned encoder
    schedule: Schedule
    ranks: Ranks
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        documents = len(self.data.labelled)
        return min(documents, max(MIN_STEPS, -(-documents // self.schedule.batch_size)))

    def steps(self, epoch: int, skipped: int = 0) -> Iterator[Step]:
        order = np.random.default_rng([self.seed, epoch]).permutation(self.data.labelled)
        for number, rows in enumerate(np.array_split(order, self.steps_per_epoch)[skipped:], skipped + 1):
            yield self._step(rows, np.random.default_rng([self.seed, epoch, number]))

    def _step(self, rows: np.ndarray, rng: np.random.Generator) -> Step:
        tokens, costs, calls = [], np.ones(len(rows), np.int64), 1
        if isinstance(self.schedule, TuningSchedule):
            where = rng.random(len(rows))
            tokens = [windows.take(rows).excerpt(self.schedule.windows, where) for windows in self.tokens]
            costs = np.max([windows.sizes for windows in tokens], axis=0)
            budget = self.ranks.size * (self.schedule.batch_tokens or BATCH_TOKENS[self.ranks.device.type])
            calls = min(-(-costs.sum() // budget), -(-len(rows) // self.ranks.size))

        hands = deal(costs, calls * self.ranks.size)
        batches = []
        for hand, hand_rng in list(zip(hands, rng.spawn(len(hands)), strict=True))[self.ranks.rank :: self.ranks.size]:
            # Every rank must run every module equally often, so an empty hand gets a row that weighs nothing.
            places = hand if len(hand) else costs.argsort()[:1]
            own = rows[places]
            labels = torch.from_numpy(self.data.labels[own]).to(self.ranks.device)
            windows = [each.take(places) for each in tokens]
            batches.append((hand, Batch(self.data.documents.take(own), windows, labels, Draw(own, rows, hand_rng))))
        words = self.data.documents.words.offsets
        sizes = [windows.sizes for windows in tokens] or [words[rows + 1] - words[rows]]
        return Step(rows, batches, int(np.sum(sizes)))

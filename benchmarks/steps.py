"""Times the first steps of a real training run, and then ends it."""

import time
from contextlib import suppress
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil

from gfnet.config import Config
from gfnet.distributed import Ranks
from gfnet.training.batches import Planner, Step
from gfnet.training.rows import Source
from gfnet.training.stages import fit


class Steps(NamedTuple):
    seconds: np.ndarray  # of each, from planning to the optimiser
    tokens: np.ndarray  # real ones, over all encoders and ranks
    per_epoch: int
    traffic: float  # bytes that this machine sent in a step

    @property
    def rate(self) -> float:
        return self.tokens.sum() / self.seconds.sum()


class _EnoughError(Exception):
    pass


def time_steps(config: Config, source: Source, ranks: Ranks, count: int, warm_up: int = 1) -> Steps:
    starts, sent, tokens, facts, plan = [], [], [], {}, Planner._step

    def watched(self: Planner, *arguments: object) -> Step:
        starts.append(time.perf_counter())  # the step before has reported its loss, so the device is idle
        sent.append(psutil.net_io_counters().bytes_sent)
        facts["per_epoch"] = self.steps_per_epoch
        if len(starts) > warm_up + count:
            raise _EnoughError
        tokens.append((step := plan(self, *arguments)).tokens)
        return step

    with mock.patch.object(Planner, "_step", watched), suppress(_EnoughError):
        fit(config, source, ranks)
    return Steps(
        np.diff(starts)[warm_up:], np.array(tokens[warm_up:]), traffic=float(np.median(np.diff(sent))), **facts
    )

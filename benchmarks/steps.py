"""Times the first steps of a real training run, and then ends it."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil
import torch

from gfnet.config import Config
from gfnet.distributed import Ranks
from gfnet.training.fit import fit
from gfnet.training.loop import StepReport
from gfnet.training.rows import Source


class Steps(NamedTuple):
    """Means over the timed steps."""

    seconds: float
    tokens: float  # real ones, over all encoders and ranks
    traffic: float  # bytes that this machine sent
    per_epoch: int

    @property
    def rate(self) -> float:
        return self.tokens / self.seconds


class _EnoughError(Exception):
    pass


def time_steps(config: Config, source: Source, ranks: Ranks, count: int, warm_up: int = 1) -> Steps:
    """Times `count` steps of one epoch, after at least one to warm up. The device is waited for only at both ends."""
    reports: list[StepReport] = []
    times = []
    sent = []

    def on_step(report: StepReport) -> None:
        reports.append(report)
        if len(reports) in (warm_up, warm_up + count):
            if ranks.device.type == "cuda":
                torch.cuda.synchronize(ranks.device)
            times.append(time.perf_counter())
            sent.append(psutil.net_io_counters().bytes_sent)
        if len(reports) == warm_up + count:
            raise _EnoughError

    with suppress(_EnoughError):
        fit(config, source, ranks, on_step=on_step)
    return Steps(
        seconds=(times[1] - times[0]) / count,
        tokens=sum(report.tokens for report in reports[warm_up:]) / count,
        traffic=(sent[1] - sent[0]) / count,
        per_epoch=reports[0].steps_per_epoch,
    )

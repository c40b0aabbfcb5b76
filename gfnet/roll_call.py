"""Lets ranks wait for one another for as long as all are alive.

NCCL has one time limit for every collective. It must be short, or a job whose peer has died holds its GPUs for hours.
Yet one rank may rightly work for hours while the rest wait, as when it reads the corpus. So before a collective that
may follow such work, the ranks meet in the rendezvous store, where each also leaves a heartbeat.
"""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

from torch.distributed import DistError, Store

from gfnet.errors import LostRank

ARRIVALS = "arrivals"
BEATS_PER_TIMEOUT = 10
SHORTEST_PAUSE = 1e-3  # seconds between looks at the store
LONGEST_PAUSE = 0.2


class _Heartbeat(NamedTuple):
    beats: int  # that a rank has left so far
    first_seen: float  # when this rank first read that count


class RollCall:
    """A barrier that gives up only on a rank that has been silent for `timeout` seconds.

    Args:
        store: A key-value store that all ranks share.
        rank: This process's rank.
        size: The number of ranks.
        timeout: How many seconds may pass without a heartbeat from a rank.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self.store = store
        self.rank = rank
        self.size = size
        self.timeout = timeout
        self._beat_interval = timeout / BEATS_PER_TIMEOUT
        self._calls = 0
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="gfnet heartbeat", daemon=True)
        self._heart.start()

    def wait(self) -> None:
        """Returns once every rank has called this as often as this one. Raises `LostRank` if one falls silent."""
        self._calls += 1
        arrivals = self.store.add(ARRIVALS, 1)
        pause = SHORTEST_PAUSE
        last_heard: dict[int, _Heartbeat] = {}
        next_check = time.monotonic() + self._beat_interval
        while arrivals < self._calls * self.size:
            time.sleep(pause)
            pause = min(1.2 * pause, LONGEST_PAUSE)
            if time.monotonic() > next_check:
                self._check_heartbeats(last_heard)
                next_check = time.monotonic() + self._beat_interval
            arrivals = self.store.add(ARRIVALS, 0)

    def close(self) -> None:
        """Ends this rank's heartbeat."""
        self._closed.set()
        self._heart.join(self.timeout)

    def _beat(self) -> None:
        with suppress(DistError):  # the store has ended with its host, which `wait` reports
            while not self._closed.wait(self._beat_interval):
                self.store.add(f"beats/{self.rank}", 1)

    def _check_heartbeats(self, last_heard: dict[int, _Heartbeat]) -> None:
        """Updates each rank's latest heartbeat, and raises `LostRank` if one is older than the timeout."""
        now = time.monotonic()
        for rank in range(self.size):
            beats = self.store.add(f"beats/{rank}", 0)
            previous = last_heard.get(rank)
            if previous is None or beats != previous.beats:
                last_heard[rank] = _Heartbeat(beats, first_seen=now)
            elif now - previous.first_seen > self.timeout:
                raise LostRank(f"rank {rank} has been silent for {self.timeout:g} s")

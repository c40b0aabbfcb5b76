"""Waiting for a rank that is at work, and giving up on one that is gone."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from torch import distributed

from gfnet.errors import LostRank
from gfnet.roll_call import RollCall
from gfnet.training.process_group import _reporting_lost_ranks

TIMEOUT = 1.0


def test_ranks_wait_far_past_the_time_limit_for_one_that_is_alive():
    store, log = distributed.HashStore(), []

    def run(rank):
        with closing(RollCall(store, rank, 3, TIMEOUT)) as roll_call:
            for turn in range(3):
                time.sleep(3 * TIMEOUT if (rank, turn) == (0, 1) else 0)
                log.append(turn)
                roll_call.wait()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))
    assert log == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_silent_rank_is_named():
    store = distributed.HashStore()
    RollCall(store, 2, 3, TIMEOUT).close()
    with (
        closing(RollCall(store, 0, 3, TIMEOUT)) as first,
        closing(RollCall(store, 1, 3, TIMEOUT)),
        pytest.raises(LostRank, match="rank 2 has been silent"),
    ):
        first.wait()


@pytest.mark.parametrize(
    "error",
    [
        distributed.DistBackendError("NCCL error in: NCCLUtils.cpp:93, remote process exited or a network error"),
        distributed.DistBackendError("[Rank 0] Watchdog caught collective operation timeout"),
        distributed.DistNetworkError("failed to recv, got 0 bytes"),
        distributed.DistStoreError("Timed out after 601 seconds waiting for clients. 1/2 clients joined."),
        RuntimeError("NCCL communicator was aborted on rank 0."),
        RuntimeError("Connection closed by peer [127.0.0.1]:1234"),
    ],
)
def test_each_back_ends_sign_of_a_lost_rank_is_known(error):
    with pytest.raises(LostRank, match="another rank has ended; --resume") as raised, _reporting_lost_ranks():
        raise error
    assert str(error) in str(raised.value)


def test_another_error_stays_what_it_is():
    with pytest.raises(RuntimeError, match="shapes"), _reporting_lost_ranks():
        raise RuntimeError("the shapes differ")

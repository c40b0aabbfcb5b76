"""Joins this process to the other ranks of a launch."""

import atexit
import io
import logging
import os
import sys
import time
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from datetime import timedelta

import torch
from torch import distributed

from gfnet.config import Config
from gfnet.distributed import Ranks
from gfnet.errors import GfnetError, LostRank, first_line
from gfnet.hardware import choose_device
from gfnet.launch import launched, ranks_on_this_machine
from gfnet.roll_call import RollCall

# CPU ranks wait inside Gloo while the main rank reads the corpus. Gloo sees at once that a peer's process has ended.
GLOO_TIMEOUT = timedelta(hours=6)
# Gloo's threads outlive their group. One that frees its last tensor while Python shuts down aborts the process.
SECONDS_TO_SETTLE = 0.5
# Most faults of a peer raise a DistError. These come as a bare RuntimeError.
SIGNS_OF_A_LOST_RANK = (
    "Connection closed by peer",
    "Connection reset by peer",
    "Broken pipe",
    "Timed out waiting",
    "NCCL communicator was aborted",
    "ncclRemoteError",
    "remote process exited",
)

# A process joins once. Under torchrun, a second process group would read the first one's addresses and hang.
_joined: Ranks | None = None


@contextmanager
def join_ranks(config: Config) -> Iterator[Ranks]:
    """The ranks of the launch on the configured device, or without a launcher this process alone."""
    global _joined
    device = choose_device(config.device)
    if not launched():
        yield Ranks(device)
        return

    atexit.unregister(_leave)  # after a fault, leaving could wait for ranks that are gone
    with _reporting_lost_ranks():
        if _joined is None:
            _joined = _join(device, timedelta(minutes=config.timeout_minutes))
        if _joined.device != device:
            raise GfnetError(f"the ranks have already met on {_joined.device.type}, and cannot move to {device.type}")
        yield _joined
    atexit.register(_leave)


@contextmanager
def _reporting_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        has_a_sign = any(sign in str(error) for sign in SIGNS_OF_A_LOST_RANK)
        if has_a_sign or isinstance(error, distributed.DistError):
            raise LostRank(first_line(error)) from error
        raise


def _join(device: torch.device, timeout: timedelta) -> Ranks:
    """Starts the process group, and among several GPU ranks a roll call with that time limit."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "OMP_NUM_THREADS" not in os.environ:
        threads = torch.get_num_threads() // ranks_on_this_machine()
        torch.set_num_threads(max(1, threads))
    _start_deepspeed(device, GLOO_TIMEOUT if device.type == "cpu" else timeout)
    atexit.register(time.sleep, SECONDS_TO_SETTLE)
    ranks = Ranks(device, distributed.get_rank(), distributed.get_world_size(), distributed=True)
    if device.type == "cpu" or ranks.size == 1:
        return ranks

    prefix = ranks.on_main_rank(lambda: f"gfnet/{uuid.uuid4()}")  # torchrun keeps its store when it restarts the ranks
    store = distributed.PrefixStore(prefix, distributed.distributed_c10d._get_default_store())
    roll_call = RollCall(store, ranks.rank, ranks.size, timeout.total_seconds())
    atexit.register(roll_call.close)
    return replace(ranks, roll_call=roll_call)


def _start_deepspeed(device: torch.device, timeout: timedelta) -> None:
    """Imports DeepSpeed quietly, and lets it start torch's process group."""
    os.environ.setdefault("DS_ACCELERATOR", device.type)  # or CPU ranks on a machine with GPUs would get NCCL
    with redirect_stdout(io.StringIO()):  # it lists the compiled operators that it lacks, and gfnet uses none
        import deepspeed

        # Its shared-memory op needs a compiler and a minute, and leaves files in /dev/shm.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    logger = logging.getLogger("DeepSpeed")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.ERROR)
    accelerator = deepspeed.get_accelerator().device_name()
    if accelerator != device.type:
        raise GfnetError(f"DeepSpeed is set up for {accelerator}, not {device.type}; set DS_ACCELERATOR={device.type}")
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")  # meant for DeepSpeed
    deepspeed.init_distributed(verbose=False, timeout=timeout)


def _leave() -> None:
    if distributed.is_initialized():  # the user's script may have left already
        distributed.destroy_process_group()

"""What takes the gradient steps: plain PyTorch, or DeepSpeed under a launcher."""

import copy
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
from torch import Tensor, nn

from gfnet.config import Schedule
from gfnet.hardware import default_device
from gfnet.training.ranks import Ranks, launched

BUCKET = 25_000_000  # DeepSpeed's default is larger than both encoders, which leaves nothing to overlap

Groups = Callable[[Any], list[dict[str, Any]]]


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    device = default_device()
    if not launched():
        yield Ranks(device)
        return

    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "OMP_NUM_THREADS" not in os.environ:
        local = int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)
        torch.set_num_threads(max(1, torch.get_num_threads() // local))
    with redirect_stdout(sys.stderr):  # DeepSpeed logs to whatever is standard output when it is imported
        import deepspeed
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")  # meant for DeepSpeed
    # Its shared-memory op needs a compiler and a minute, and leaves files in /dev/shm.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(verbose=False)
    yield Ranks(device, torch.distributed.get_rank(), torch.distributed.get_world_size(), distributed=True)
    torch.distributed.destroy_process_group()


class Engine:
    """Trains `module` in this process. A step follows any number of `backward` calls."""

    def __init__(self, module: nn.Module, groups: Groups, schedule: Schedule) -> None:
        self.module: Any = module
        self.clip = schedule.clip
        self.optimizer = torch.optim.AdamW(groups(module), eps=schedule.epsilon, fused=True)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's term in a sum over all micro-batches of all ranks."""
        loss.backward()

    def step(self, rate_factor: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        self._update()

    def publish(self) -> None:
        """Makes the module that was passed in hold the current weights."""

    def close(self) -> None:
        self.optimizer.zero_grad()

    def _update(self) -> None:
        nn.utils.clip_grad_norm_(self.module.parameters(), self.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()


class DeepSpeedEngine(Engine):
    """Trains a sharded copy, so that ranks can evaluate the plain module without keeping in step."""

    def __init__(self, module: nn.Module, groups: Groups, schedule: Schedule, stage: int) -> None:
        import deepspeed

        super().__init__(copy.deepcopy(module), groups, schedule)
        self.plain = module
        settings = {
            "train_micro_batch_size_per_gpu": 1,  # only reported; the loop deals out the batches
            "managed_gradient_accumulation": False,
            "gradient_clipping": self.clip,
            "zero_optimization": {
                "stage": stage,
                "reduce_bucket_size": BUCKET,
                "allgather_bucket_size": BUCKET,
                "stage3_prefetch_bucket_size": BUCKET,
            },
        }
        self.module, *_ = deepspeed.initialize(model=self.module, optimizer=self.optimizer, config=settings)

    def backward(self, loss: Tensor) -> None:
        self.module.backward(loss * self.module.world_size)  # DeepSpeed averages over the ranks

    @torch.no_grad()
    def publish(self) -> None:
        import deepspeed

        for plain, sharded in zip(self.plain.parameters(), self.module.parameters(), strict=True):
            with deepspeed.zero.GatheredParameters([sharded]):
                plain.copy_(sharded)

    def close(self) -> None:
        self.module.destroy()

    def _update(self) -> None:
        self.module.step()


def make_engine(module: nn.Module, groups: Groups, schedule: Schedule, ranks: Ranks, stage: int) -> Engine:
    return DeepSpeedEngine(module, groups, schedule, stage) if ranks.distributed else Engine(module, groups, schedule)

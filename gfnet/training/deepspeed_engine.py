"""Takes the gradient steps under a launcher, through DeepSpeed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from gfnet.config import Config, Schedule
from gfnet.distributed import Ranks
from gfnet.errors import GfnetError, first_line
from gfnet.training.engine import Engine, state_of
from gfnet.training.joint import JointModule
from gfnet.training.zero import deepspeed_json


class DeepSpeedEngine(Engine):
    """Trains a sharded copy. The plain module holds weights only within `gathered_weights`.

    On the plain one, ranks can make different numbers of calls, which would hang ZeRO-3.
    """

    def __init__(self, module: JointModule, schedule: Schedule, settings: dict[str, Any]) -> None:
        import deepspeed

        super().__init__(copy.deepcopy(module), schedule)
        self.plain = module.eval()
        self._release()
        self.module, *_ = deepspeed.initialize(model=self.module, optimizer=self.optimizer, config=settings)
        # Stages 1 and 2 find the moments once, after stepping the first group, and would miss the other groups'.
        for shard in (shard for group in self.optimizer.param_groups for shard in group["params"]):
            self.optimizer.state.pop(shard, None)
            state_of(self.optimizer, shard)

    def scale_loss(self, scale: float) -> None:
        self.module.optimizer.override_loss_scale(scale)

    def backward(self, loss: Tensor) -> None:
        self.module.backward(loss * self.module.world_size)  # DeepSpeed averages over the ranks

    @contextmanager
    def gathered_weights(self) -> Iterator[None]:
        self._gather()
        yield
        self._release()

    def close(self) -> None:
        self._gather()
        self.module.destroy()

    def _gather(self) -> None:
        import deepspeed

        for plain, sharded in zip(self.plain.parameters(), self.module.parameters(), strict=True):
            with deepspeed.zero.GatheredParameters([sharded]):
                plain.data = sharded.detach().to(plain.device, copy=True)

    def _release(self) -> None:
        for parameter in self.plain.parameters():
            parameter.data = parameter.new_empty(0)

    def _update(self) -> None:
        self.module.step()
        self.overflowed = not self.module.was_step_applied()

    def _read(self, parameter: Tensor, kind: str) -> Tensor | None:
        """Every rank helps to gather it, and the first keeps it."""
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        whole = (
            safe_get_full_fp32_param(parameter) if kind == "weights" else safe_get_full_optimizer_state(parameter, kind)
        )
        return whole if torch.distributed.get_rank() == 0 else None

    def _write(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state, safe_set_local_optimizer_state

        if self.module.zero_optimization_stage() < 3:
            safe_set_full_optimizer_state(parameter, value.to(self.module.device), kind)
        else:  # there, the call above fails on a size that the ranks do not divide
            padded = nn.functional.pad(value.flatten(), (0, -value.numel() % self.module.world_size))
            safe_set_local_optimizer_state(
                parameter, padded.chunk(self.module.world_size)[self.module.global_rank], kind
            )


def make_engine(module: JointModule, schedule: Schedule, ranks: Ranks, config: Config) -> Engine:
    if ranks.distributed:
        ranks.barrier()
        return DeepSpeedEngine(module, schedule, deepspeed_json(config, schedule))
    return Engine(module, schedule)


class _TinyModule(JointModule):
    def __init__(self) -> None:
        super().__init__({})
        self.layer = nn.Linear(16, 16)

    def forward(self, batch: Any) -> Any:
        return self.layer(batch).square().mean()


def try_users_json(config: Config, ranks: Ranks) -> None:
    """Takes a step with a tiny model, so that a mistake in the user's DeepSpeed JSON shows before any work is done."""
    try:
        engine = make_engine(_TinyModule().to(ranks.device), config.training, ranks, config)
        engine.backward(engine.module(torch.ones(2, 16, device=ranks.device)))
        engine.step(1.0)
        engine.state()
        engine.close()
    except (GfnetError, torch.distributed.DistError):
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise GfnetError(f"DeepSpeed cannot use {config.deepspeed}: {key}: {fault['msg']}") from error
    except Exception as error:  # DeepSpeed checks its settings with every kind of error
        raise GfnetError(f"DeepSpeed cannot use {config.deepspeed}: {first_line(error)}") from error

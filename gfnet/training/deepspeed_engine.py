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
from gfnet.training.buckets import Bucket, Exchange, plan_buckets, sent_in_bf16
from gfnet.training.engine import MOMENTS, Engine, state_of
from gfnet.training.joint import JointModule
from gfnet.training.zero import deepspeed_json, own_json


class ShardedEngine(Engine):
    """Trains a copy that DeepSpeed shards. The plain module holds weights only within `gathered_weights`.

    On the plain one, ranks can make different numbers of calls, which would hang ZeRO-3.
    """

    deepspeed: Any  # its engine

    def __init__(self, module: JointModule, schedule: Schedule) -> None:
        super().__init__(copy.deepcopy(module), schedule)
        self.plain = module.eval()
        self._release()

    @contextmanager
    def gathered_weights(self) -> Iterator[None]:
        self._gather()
        yield
        self._release()

    def close(self) -> None:
        self._gather()
        self.deepspeed.destroy()

    def _shard(self, optimizer: torch.optim.AdamW, settings: dict[str, Any]) -> None:
        """Hands the module to DeepSpeed, which replaces the parameters of each group by this rank's shard of them."""
        import deepspeed

        self.deepspeed, *_ = deepspeed.initialize(model=self.module, optimizer=optimizer, config=settings)
        # Stages 1 and 2 find the moments once, after stepping the first group, and would miss the other groups'.
        for shard in (shard for group in optimizer.param_groups for shard in group["params"]):
            optimizer.state.pop(shard, None)
            state_of(optimizer, shard)

    def _gather(self) -> None:
        import deepspeed
        from deepspeed.utils import safe_get_full_fp32_param

        for plain, sharded in zip(self.plain.parameters(), self.module.parameters(), strict=True):
            if sharded.requires_grad:  # its master weights, since those that the ranks exchange may be rounded
                plain.data = safe_get_full_fp32_param(sharded).to(plain.device)
            else:
                with deepspeed.zero.GatheredParameters([sharded]):
                    plain.data = sharded.detach().to(plain.device, copy=True)

    def _release(self) -> None:
        for parameter in self.plain.parameters():
            parameter.data = parameter.new_empty(0)

    def _read(self, parameter: Tensor, kind: str) -> Tensor | None:
        """Every rank helps to gather it, and the first keeps it."""
        from deepspeed.utils import safe_get_full_fp32_param, safe_get_full_optimizer_state

        whole = (
            safe_get_full_fp32_param(parameter) if kind == "weights" else safe_get_full_optimizer_state(parameter, kind)
        )
        return whole if torch.distributed.get_rank() == 0 else None

    def _write(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        from deepspeed.utils import safe_set_full_optimizer_state, safe_set_local_optimizer_state

        engine = self.deepspeed
        if engine.zero_optimization_stage() < 3:
            safe_set_full_optimizer_state(parameter, value.to(engine.device), kind)
        else:  # there, the call above fails on a size that the ranks do not divide
            padded = nn.functional.pad(value.flatten(), (0, -value.numel() % engine.world_size))
            safe_set_local_optimizer_state(parameter, padded.chunk(engine.world_size)[engine.global_rank], kind)


class DeepSpeedEngine(ShardedEngine):
    """Leaves the whole step to DeepSpeed, as stage 3 and the options in a user's JSON need."""

    def __init__(self, module: JointModule, schedule: Schedule, settings: dict[str, Any], ranks: Ranks) -> None:
        super().__init__(module, schedule)
        if matrices := sent_in_bf16(self.module, ranks):
            settings = {
                "communication_data_type": "bf16"
            } | settings  # of all gradients, unless the user says otherwise
            for matrix in matrices:
                matrix.comm_dtype = torch.bfloat16  # type: ignore[attr-defined]  # in which stage 3 gathers it
        self._shard(self.optimizer, settings)
        self.module = self.deepspeed
        if self.deepspeed.zero_optimization_stage() == 3 and not self.deepspeed.optimizer.offload_optimizer:
            _take_one_norm(self.deepspeed.optimizer)

    def scale_loss(self, scale: float) -> None:
        self.deepspeed.optimizer.override_loss_scale(scale)

    def backward(self, loss: Tensor) -> None:
        self.deepspeed.backward(loss * self.deepspeed.world_size)  # DeepSpeed averages over the ranks

    def _update(self) -> None:
        self.deepspeed.step()
        self.overflowed = not self.deepspeed.was_step_applied()


def _take_one_norm(zero: Any) -> None:
    """Makes ZeRO-3 take the gradient's norm at once. For each optimiser group's, it would wait for the device."""

    def norms() -> list[Tensor]:
        gradients = [each for number in range(len(zero.fp16_groups)) for each in zero.averaged_gradients[number]]
        parameters = [each for group in zero.fp16_groups for each in group]
        return [zero.get_grad_norm_direct(gradients, parameters)]

    zero._get_norm_groups = norms


class BucketedEngine(ShardedEngine):
    """Steps DeepSpeed's shards at stages 1 and 2, with a reduce-scatter and an all-gather for each bucket.

    DeepSpeed's own step all-reduces the gradient, passes over it a dozen times, and waits for the device in each
    optimiser group. So DeepSpeed gets one group for each bucket, which it flattens and shards, and `optimizer` steps
    views of those shards at their own rates.
    """

    def __init__(self, module: JointModule, schedule: Schedule, settings: dict[str, Any], ranks: Ranks) -> None:
        super().__init__(module, schedule)
        self.ranks = ranks
        self.shards_gradients = settings["zero_optimization"]["stage"] == 2

        plan = plan_buckets(self.module, self.optimizer.param_groups, ranks)
        by_bucket = torch.optim.AdamW([{"params": contents.parameters} for contents in plan])
        self._shard(by_bucket, settings)
        zero = self.deepspeed.optimizer
        zero._lazy_init_hp_params_optimizer_state()  # lets checkpoints find the moments, as its first step would
        for hook in zero._grad_acc_hooks:
            hook.remove()

        for group in self.optimizer.param_groups:
            group["params"] = []
        buckets = []
        for contents, weights, group in zip(plan, zero.bit16_groups_flat, by_bucket.param_groups, strict=True):
            [shard] = group["params"]
            buckets.append(Bucket(contents, weights, shard, ranks))
            self._add_to_optimizer(buckets[-1], by_bucket.state[shard])
        self.exchange = Exchange(buckets)
        if self.shards_gradients:
            self.exchange.send_during_backward()

    def backward(self, loss: Tensor) -> None:
        super().backward(loss)
        if self.shards_gradients:
            self.exchange.reduce_gradients()

    def close(self) -> None:
        self.exchange.close()
        super().close()

    def _add_to_optimizer(self, bucket: Bucket, moments: dict[str, Tensor]) -> None:
        for number, span in bucket.spans():
            weights = bucket.shard[span]
            weights.grad = bucket.gradient[span]
            self.optimizer.param_groups[number]["params"].append(weights)
            self.optimizer.state[weights] = {kind: moments[kind][span] for kind in MOMENTS}
            self.optimizer.state[weights]["step"] = weights.new_zeros(())

    def _update(self) -> None:
        if not self.shards_gradients:
            self.exchange.reduce_gradients()
        gradients = [bucket.gradient for bucket in self.exchange.buckets]
        squared_norm = self.ranks.all_reduce(nn.utils.get_total_norm(gradients).square())
        self._clip_and_step(gradients, squared_norm.sqrt())
        self.exchange.forget_gradients()
        if not self.overflowed:
            self.exchange.gather_weights()


def make_engine(module: JointModule, schedule: Schedule, ranks: Ranks, config: Config) -> Engine:
    if not ranks.distributed:
        return Engine(module, schedule)
    ranks.barrier()
    settings = deepspeed_json(config, schedule)
    if config.zero < 3 and settings == own_json(config, schedule):
        return BucketedEngine(module, schedule, settings, ranks)
    return DeepSpeedEngine(module, schedule, settings, ranks)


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

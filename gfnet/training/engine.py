"""What takes the gradient steps: plain PyTorch, or DeepSpeed under a launcher."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from gfnet.config import Config, Schedule
from gfnet.distributed import Ranks
from gfnet.errors import GfnetError, first_line
from gfnet.training.joint import JointModule
from gfnet.training.zero import deepspeed_json

MOMENTS = ("exp_avg", "exp_avg_sq")


def _step_fused(optimizer: torch.optim.AdamW, divisor: Tensor) -> None:
    """`optimizer.step()` on the gradients over the divisor, which the kernel applies as it reads them.

    Tuning has a group for each layer's rate. For each, torch's own `step` would sort the tensors and count the step
    in a launch of its own, which takes the host longer than the update takes a GPU.
    """
    updates = []
    for group in optimizer.param_groups:
        parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
        if parameters:
            updates.append((group, parameters, [_state_of(optimizer, parameter) for parameter in parameters]))

    torch._foreach_add_([state["step"] for _, _, states in updates for state in states], 1)
    with torch.no_grad():
        for group, parameters, states in updates:
            torch._fused_adamw_(
                parameters,
                [parameter.grad for parameter in parameters],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                [state["step"] for state in states],
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=divisor,
            )


def _state_of(optimizer: torch.optim.AdamW, parameter: Tensor) -> dict[str, Tensor]:
    """AdamW's moments and count of steps for a parameter, which start at zero."""
    state = optimizer.state[parameter]
    if not state:
        state.update({kind: torch.zeros_like(parameter) for kind in MOMENTS}, step=parameter.new_zeros(()))
    return state


class Engine:
    """Trains a module in this process, with AdamW and clipping. A step follows any number of `backward` calls.

    Unless the loss is scaled, nothing in a step waits for the device.
    """

    loss_scale: float | None = None
    overflowed = False  # whether the last step was left out, because its gradient was not finite

    def __init__(self, module: JointModule, schedule: Schedule) -> None:
        self.module: Any = module
        self.clip = schedule.clip
        self.parameters = module.trained
        fused = next(module.parameters()).device.type in ("cpu", "cuda")
        self.optimizer = torch.optim.AdamW(module.groups(schedule), eps=schedule.epsilon, fused=fused)
        self.peak_rates = [group["lr"] for group in self.optimizer.param_groups]

    def scale_loss(self, scale: float) -> None:
        """From now on the backward pass is multiplied by this, and the gradient divided again before its step."""
        self.loss_scale = scale

    def backward(self, loss: Tensor) -> None:
        """`loss` is this micro-batch's term in a sum over all micro-batches of all ranks."""
        (loss if self.loss_scale is None else loss * self.loss_scale).backward()

    def step(self, rate_factor: float) -> None:
        """Updates the weights at that share of their peak rates, and clears the gradients."""
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        self._update()

    @contextmanager
    def gathered_weights(self) -> Iterator[None]:
        """Within this, the module that was passed in holds the current weights, and is in evaluation mode."""
        self.module.eval()
        yield

    def state(self) -> dict[str, Tensor]:
        """The weights and AdamW's moments, whole and on the CPU."""
        state = {}
        for name, parameter in self.parameters.items():
            for kind in ("weights", *MOMENTS):
                if (tensor := self._read(parameter, kind)) is not None:
                    state[f"{kind}/{name}"] = tensor.detach().cpu().contiguous()
        return state

    def restore(self, state: Mapping[str, Tensor], steps: int) -> None:
        """Sets the moments of an optimiser that has taken a step."""
        for name, parameter in self.parameters.items():
            for kind in MOMENTS:
                if f"{kind}/{name}" in state:
                    self._write(parameter, kind, state[f"{kind}/{name}"])
        for moments in self.optimizer.state.values():
            moments["step"].fill_(steps)

    def close(self) -> None:
        """Leaves the last weights in the module that was passed in."""
        self.optimizer.zero_grad()
        self.module.eval()

    def _update(self) -> None:
        parameters = [parameter for parameter in self.parameters.values() if parameter.grad is not None]
        gradients: list[Any] = [parameter.grad for parameter in parameters]
        loss_scale = self.loss_scale or 1.0
        norm = nn.utils.get_total_norm(gradients) / loss_scale
        self.overflowed = self.loss_scale is not None and not norm.isfinite()
        if gradients and not self.overflowed:
            # One division undoes the loss scale and clips, as `clip_grad_norm_` would.
            divisor = ((norm + 1e-6) / self.clip).clamp(min=1.0) * loss_scale
            if self.optimizer.defaults["fused"]:
                _step_fused(self.optimizer, divisor)
            else:
                torch._foreach_div_(gradients, divisor)
                self.optimizer.step()
        for parameter in parameters:
            parameter.grad = None

    def _read(self, parameter: Tensor, kind: str) -> Tensor | None:
        return parameter if kind == "weights" else self.optimizer.state.get(parameter, {}).get(kind)

    def _write(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        if parameter in self.optimizer.state:  # one that gets no gradient has none
            self.optimizer.state[parameter][kind].copy_(value)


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
            _state_of(self.optimizer, shard)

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

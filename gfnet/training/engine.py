"""Takes the gradient steps of one process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from gfnet.config import Schedule
from gfnet.training.joint import JointModule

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
            updates.append((group, parameters, [state_of(optimizer, parameter) for parameter in parameters]))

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


def state_of(optimizer: torch.optim.AdamW, parameter: Tensor) -> dict[str, Tensor]:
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
        if gradients:  # torch's `get_total_norm` spends most of a millisecond on moving the norms to one device
            self._clip_and_step(gradients, torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients))))
        for parameter in parameters:
            parameter.grad = None

    def _clip_and_step(self, gradients: list[Tensor], scaled_norm: Tensor) -> None:
        """`scaled_norm` is that of the whole gradient, which still has the loss scale in it."""
        loss_scale = self.loss_scale or 1.0
        norm = scaled_norm / loss_scale
        self.overflowed = self.loss_scale is not None and not norm.isfinite()
        if not self.overflowed:
            # One division undoes the loss scale and clips, as `clip_grad_norm_` would.
            divisor = ((norm + 1e-6) / self.clip).clamp(min=1.0) * loss_scale
            if self.optimizer.defaults["fused"]:
                _step_fused(self.optimizer, divisor)
            else:
                torch._foreach_div_(gradients, divisor)
                self.optimizer.step()

    def _read(self, parameter: Tensor, kind: str) -> Tensor | None:
        return parameter if kind == "weights" else self.optimizer.state.get(parameter, {}).get(kind)

    def _write(self, parameter: Tensor, kind: str, value: Tensor) -> None:
        if parameter in self.optimizer.state:  # one that gets no gradient has none
            self.optimizer.state[parameter][kind].copy_(value)

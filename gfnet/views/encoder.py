"""The encoder view: a linear head on the joined vectors."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.distributed import Ranks
from gfnet.views.base import ConvexView, Draw, Output, summed_loss
from gfnet.views.documents import Documents, Shape
from gfnet.views.normalise import Normalise
from gfnet.views.training_set import TrainingSet


def _fit_logistic(head: Any, blocks: Sequence[tuple[Tensor, Tensor]], rows: int, c: float, ranks: Ranks) -> None:
    """Minimises the summed cross-entropy plus |W|² / 2c.

    The first rank runs the solver, and each rank adds up its own blocks. The sum is in fp64, so that
    it does not depend on how the blocks are shared out.
    """
    point = head.weight.new_zeros(1 + head.out_features * (head.in_features + 1))  # the first says when to stop
    stop, weight, bias = point.split([1, head.weight.numel(), head.out_features])
    weight = weight.view_as(head.weight)
    exact = torch.float64 if ranks.device.type in ("cpu", "cuda") else torch.float32  # Apple's GPUs have no fp64
    ranks.barrier()

    def loss() -> Tensor:
        ranks.broadcast(point)
        sums = torch.zeros_like(point, dtype=exact)
        for inputs, targets in () if stop else blocks:
            logits = functional.linear(inputs, weight, bias).requires_grad_()
            [slopes] = torch.autograd.grad(value := summed_loss(logits, targets), logits)
            sums += torch.cat([value.detach()[None], (slopes.T @ inputs).flatten(), slopes.sum(0)])
        value, *gradient = (ranks.all_reduce(sums) / rows).float().split([1, weight.numel(), len(bias)])
        weight.grad, bias.grad = gradient[0].view_as(weight) + weight / (c * rows), gradient[1]
        return value[0] + weight.square().sum() / (2 * c * rows)

    if ranks.rank == 0:
        torch.optim.LBFGS([weight, bias], max_iter=300, history_size=10, line_search_fn="strong_wolfe").step(loss)
        stop += 1
    loss()
    while not stop:
        loss()
    head.load_state_dict({"weight": weight, "bias": bias})


class EncoderView(ConvexView):
    """Each encoder's part of the head has its own loss, and the fusion weighs the parts.

    Under one loss, the encoder that fits the training set first would leave the others untrained.
    """

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.settings = config.encoder
        self.normalise = Normalise(shape.widths)
        self.heads = nn.ModuleList(nn.Linear(width, shape.classes) for width in shape.widths)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def prepare(cls, config: Config, data: TrainingSet) -> Self:
        view = cls(config, data.shape)
        view.normalise.mean.copy_(data.mean)
        return view

    def solve(self, data: TrainingSet) -> None:
        device, blocks = data.ranks.device, list(data.own_labelled())
        normalised = (self.normalise(data.documents.vectors[rows].to(device)).cpu() for rows in blocks)
        parts = data.blocks.store.own([x.numpy() for x in block.split(self.shape.widths, 1)] for block in normalised)
        targets = [torch.from_numpy(data.labels[rows]).to(device) for rows in blocks]
        for head, part in zip(self.heads, parts, strict=True):
            inputs = torch.from_numpy(part).to(device).split(list(map(len, blocks)))
            _fit_logistic(
                head, list(zip(inputs, targets, strict=True)), len(data.labelled), self.settings.c, data.ranks
            )

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        vector = self.normalise(documents.vectors)
        parts = vector.split(self.shape.widths, dim=1)
        return Output(torch.stack([head(part) for head, part in zip(self.heads, parts, strict=True)], dim=1), vector)

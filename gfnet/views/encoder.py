"""The encoder view: a linear head on the joined vectors."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.config import Config
from gfnet.views.base import ConvexView, Documents, Draw, Output, Shape, TrainingSet
from gfnet.views.normalise import Normalise


def _fit_logistic(head: Any, inputs: Tensor, targets: Tensor, c: float) -> None:
    """Minimises the summed cross-entropy plus |W|² / 2c."""
    solver = torch.optim.LBFGS(head.parameters(), max_iter=300, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        value = functional.cross_entropy(head(inputs), targets) + head.weight.square().sum() / (2 * c * len(inputs))
        value.backward()
        return value.detach()

    solver.step(loss)
    solver.zero_grad()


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
        view.normalise.fit(data.documents.vectors)
        return view

    def solve(self, documents: Documents, labels: np.ndarray) -> None:
        targets = torch.from_numpy(labels).to(documents.vectors.device)
        for head, part in zip(
            self.heads, self.normalise(documents.vectors).split(self.shape.widths, dim=1), strict=True
        ):
            _fit_logistic(head, part.contiguous(), targets, self.settings.c)

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        vector = self.normalise(documents.vectors)
        parts = vector.split(self.shape.widths, dim=1)
        return Output(torch.stack([head(part) for head, part in zip(self.heads, parts, strict=True)], dim=1), vector)

"""The encoder view: a linear head on the joined vectors."""

from typing import Self

import numpy as np
import torch
from torch import nn

from gfnet.config import Config
from gfnet.views.base import ConvexView, Documents, Draw, Output, Shape, TrainingSet
from gfnet.views.layers import Normalise, linear_weights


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
        from sklearn.linear_model import LogisticRegression

        parts = self.normalise(documents.vectors).cpu().split(self.shape.widths, dim=1)
        for head, part in zip(self.heads, parts, strict=True):
            weight, bias = linear_weights(
                LogisticRegression(C=self.settings.c, max_iter=1000).fit(part.numpy(), labels)
            )
            head.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, documents: Documents, draw: Draw | None = None) -> Output:
        vector = self.normalise(documents.vectors)
        parts = vector.split(self.shape.widths, dim=1)
        return Output(torch.stack([head(part) for head, part in zip(self.heads, parts, strict=True)], dim=1), vector)

"""The encoder view: a linear head on each encoder's vector."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.data.ragged import offsets_of
from gfnet.features.base import Features, Spec
from gfnet.features.documents import Documents
from gfnet.features.normalise import normalise
from gfnet.graphs.bank import Normalise
from gfnet.solvers.logistic import fit_logistic
from gfnet.views.base import Network, Output, SamplingContext, TrainingModule, ViewType
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(Spec):
    widths: list[int]  # of the encoders


class EncoderNetwork(Network):
    """Each encoder has a head with a loss of its own, and the fusion weighs them.

    Under one loss, the encoder that fits the training set first would leave the others untrained.
    """

    def __init__(self, spec: EncoderSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.normalise = Normalise(spec.widths)
        self.heads = nn.ModuleList(nn.Linear(width, spec.classes) for width in spec.widths)
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: tuple, vectors: Tensor) -> Output:
        vector = self.normalise(vectors)
        parts = vector.split(self.normalise.widths, dim=1)
        logits = [head(part) for head, part in zip(self.heads, parts, strict=True)]
        return Output(torch.stack(logits, dim=1), vector)


@register_view("encoder")
class EncoderTraining(TrainingModule):
    """On frozen encoders each head is a logistic regression. While they are tuned, it takes gradient steps."""

    view_type = ViewType(EncoderSpec, Features, EncoderNetwork)
    can_pad = True
    network: EncoderNetwork

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        spec = EncoderSpec(classes=data.classes, widths=data.widths)
        self.c = config.encoder.c
        self.features = Features(spec)
        self.network = EncoderNetwork(spec)
        self.network.normalise.mean.copy_(torch.from_numpy(data.mean))

    def collate(self, documents: Documents, context: SamplingContext) -> tuple:
        return ()  # the vectors are all that it reads

    def solve(self, data: TrainingSet) -> bool:
        chunks = data.labelled_chunks()
        mean = data.mean

        def pieces() -> Iterator[list[np.ndarray]]:
            for rows in chunks:
                vectors = normalise(data.documents.vectors[rows], mean, data.widths)
                yield np.hsplit(vectors, offsets_of(data.widths)[1:-1])

        targets = [torch.from_numpy(data.labels[rows]).to(self.device) for rows in chunks]
        for head, part in zip(self.network.heads, data.store.local(pieces()), strict=True):
            inputs = torch.from_numpy(part).to(self.device).split([len(rows) for rows in chunks])
            examples = list(zip(inputs, targets, strict=True))
            weight, bias = fit_logistic(examples, data.task, len(data.labelled), data.classes, self.c, data.ranks)
            head.load_state_dict({"weight": weight, "bias": bias})
        return True

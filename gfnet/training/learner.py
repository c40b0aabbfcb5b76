"""The one module that an engine trains: some views, and the encoders if they are tuned."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from gfnet.config import Schedule, TuningSchedule
from gfnet.encoders.stack import EncoderStack
from gfnet.encoders.tuning import layer_depths
from gfnet.encoders.windows import Windows
from gfnet.hardware.transfer import to_device
from gfnet.views.base import Draw, View, summed_loss
from gfnet.views.documents import Documents


@dataclass(frozen=True)
class Batch:
    documents: Documents  # with the vectors that they had before any tuning
    tokens: list[Windows]  # for each tuned encoder
    labels: Tensor
    draw: Draw


class Learner(nn.Module):
    def __init__(self, views: Mapping[str, View], encoders: EncoderStack | None = None) -> None:
        super().__init__()
        self.encoders = encoders
        self.views = nn.ModuleDict(views)

    @property
    def members(self) -> dict[str, View]:
        return cast(dict[str, View], dict(self.views))

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    @property
    def tunes_in_fp16(self) -> bool:
        return self.encoders is not None and any(encoder.arithmetic == "fp16" for encoder in self.encoders.members)

    def weights(self) -> dict[str, Tensor]:
        """A copy on the CPU of what training changes."""
        return {name: each.detach().to("cpu", copy=True).contiguous() for name, each in self.trained.items()}

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict(weights, strict=False)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, summed over the documents and averaged over the heads, and the vectors."""
        documents = batch.documents
        if self.encoders is not None:
            tokens = to_device(self.encoders.collate(batch.tokens), batch.labels.device)
            documents = replace(documents, vectors=self.encoders(tokens))
        logits = torch.cat([view(documents, batch.draw).logits for view in self.views.values()], dim=1)
        losses = [summed_loss(head, batch.labels) for head in logits.unbind(1)]
        return torch.stack(losses).mean(), documents.vectors.detach()

    def groups(self, schedule: Schedule) -> list[dict[str, Any]]:
        """The parameters by peak rate and weight decay. Biases and norms do not decay."""
        rates = dict.fromkeys(self.parameters(), schedule.learning_rate)
        if self.encoders is not None and isinstance(schedule, TuningSchedule):
            for encoder in self.encoders.members:
                for parameter, depth in layer_depths(encoder.model).items():
                    rates[parameter] = schedule.encoder_learning_rate * schedule.layer_decay**depth
        groups = defaultdict(list)
        for parameter, rate in rates.items():
            if parameter.requires_grad:
                groups[rate, schedule.weight_decay * (parameter.dim() > 1)].append(parameter)
        return [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]


class FusionLearner(Learner):
    """Trains some views through CoGraphNet's eq. 6, with learned coefficients. The others answer as for new texts."""

    def __init__(self, views: Mapping[str, View], trained: Collection[str]) -> None:
        super().__init__(views)
        self.frozen = [name for name in views if name not in trained]
        self.alphas = nn.Parameter(torch.ones(len(views), device=next(self.buffers()).device))
        for name in self.frozen:
            views[name].requires_grad_(False).eval().refresh()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name in self.frozen:
            self.views[name].eval()
        return self

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        outputs = [
            view(batch.documents, None if name in self.frozen else batch.draw) for name, view in self.views.items()
        ]
        fused = (self.alphas[:, None, None] * torch.stack([output.logits.mean(1) for output in outputs])).mean(0)
        return summed_loss(fused, batch.labels), batch.documents.vectors

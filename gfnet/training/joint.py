"""The one module that an engine trains: some views' training modules, and the encoders if they are tuned."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from gfnet.config import Schedule, TuningSchedule
from gfnet.data.task import Task, task_named
from gfnet.encoders.stack import EncoderStack
from gfnet.encoders.tuning import layer_depths
from gfnet.encoders.windows import Windows
from gfnet.features.base import Array
from gfnet.training.replay import Replayer
from gfnet.views.base import SamplingContext, TrainingModule, View
from gfnet.views.training_set import TrainingSet


class Batch(NamedTuple):
    """A micro-batch."""

    views: dict[str, Any]  # what each view collated
    vectors: Array  # [documents, width], or None if the encoders are tuned
    tokens: Any  # what the encoders collated, if they are tuned
    labels: Array


class Views(nn.ModuleDict):
    """Some views' training modules, each of whose heads has to predict the labels alone."""

    def __init__(self, views: Mapping[str, TrainingModule], task: Task) -> None:
        super().__init__(views)
        self.task = task

    def forward(self, vectors: Tensor, batch: tuple[dict[str, Any], Tensor]) -> Tensor:
        """The loss, summed over the documents and averaged over the heads, from each view's input and the labels."""
        inputs, labels = batch
        losses = []
        for name, view in self.items():
            logits = view(inputs[name], vectors).logits
            losses += [self.task.loss(head, labels) for head in logits.unbind(1)]
        return torch.stack(losses).mean()


class JointModule(nn.Module):
    """Gives the loss of some views. On a CUDA device it comes from CUDA graphs, if they all can pad their batches.

    Args:
        views: their training modules, by name.
        task: gives the loss.
        encoders: to be tuned with them, if any.
    """

    def __init__(
        self, views: Mapping[str, TrainingModule], task: Task | None = None, encoders: EncoderStack | None = None
    ) -> None:
        super().__init__()
        self.task = task or task_named(multilabel=False)
        self.encoders = encoders
        self.views = Views(views, self.task)
        self.pads = all(view.can_pad and view.device.type == "cuda" for view in views.values())
        self._replayer: Replayer | None = None  # made at the first step, when DeepSpeed has copied this module

    @property
    def members(self) -> dict[str, TrainingModule]:
        return cast(dict[str, TrainingModule], dict(self.views))

    @property
    def trained(self) -> dict[str, nn.Parameter]:
        """The parameters that training changes, by the names that a checkpoint gives them."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    @property
    def tunes(self) -> bool:
        return self.encoders is not None

    @property
    def tunes_in_fp16(self) -> bool:
        return self.encoders is not None and any(encoder.arithmetic == "fp16" for encoder in self.encoders.members)

    def collate(self, data: TrainingSet, context: SamplingContext, tokens: list[Windows]) -> Batch:
        """The host's work for a micro-batch, whose windows for each tuned encoder are `tokens`."""
        views = {name: view.collate(data.documents, context) for name, view in self.members.items()}
        if self.pads:
            views = {name: view.pad(views[name]) for name, view in self.members.items()}
        labels = data.labels[context.rows]
        if self.encoders is None:
            return Batch(views, data.documents.vectors[context.rows], None, labels)
        return Batch(views, None, self.encoders.collate(tokens), labels)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, summed over the documents and averaged over the heads, and the documents' vectors."""
        vectors = batch.vectors if self.encoders is None else self.encoders(batch.tokens)
        return self._loss_function()(vectors, (batch.views, batch.labels)), vectors.detach()

    def _loss_function(self) -> Views | Replayer:
        is_sharded = hasattr(next(self.views.parameters()), "ds_id")  # ZeRO-3 gathers weights only in modules' calls
        if not self.pads or not self.training or is_sharded:
            return self.views
        self._replayer = self._replayer or Replayer(self.views)
        return self._replayer

    def export(self) -> dict[str, View]:
        """The views as they now stand. All ranks call this together."""
        return {name: view.export() for name, view in self.members.items()}

    def weights(self) -> dict[str, Tensor]:
        """A copy on the CPU of what training changes."""
        return {name: each.detach().to("cpu", copy=True).contiguous() for name, each in self.trained.items()}

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Takes over the parameters that are given, and leaves the others."""
        self.load_state_dict(weights, strict=False)

    def groups(self, schedule: Schedule) -> list[dict[str, Any]]:
        """The optimiser's groups of parameters, by peak rate and weight decay. Biases and norms do not decay."""
        rates = dict.fromkeys(self.parameters(), schedule.learning_rate)
        if self.encoders is not None and isinstance(schedule, TuningSchedule):
            for encoder in self.encoders.members:
                for parameter, depth in layer_depths(encoder.model).items():
                    rates[parameter] = schedule.encoder_learning_rate * schedule.layer_decay**depth

        groups = defaultdict(list)
        for parameter, rate in rates.items():
            if parameter.requires_grad:
                decay = schedule.weight_decay if parameter.dim() > 1 else 0.0
                groups[rate, decay].append(parameter)
        return [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]


class FusedModule(JointModule):
    """Trains some views through CoGraphNet's eq. 6, the mean of all views' logits under learned coefficients.

    Args:
        views: all of them. A training module goes on training, and a fitted view answers as for new texts.
        task: gives the loss.
        device: where they are.
    """

    def __init__(self, views: Mapping[str, TrainingModule | View], task: Task, device: torch.device) -> None:
        super().__init__({name: view for name, view in views.items() if isinstance(view, TrainingModule)}, task)
        self.pads = False
        self.names = list(views)
        self.frozen = {name: view for name, view in views.items() if isinstance(view, View)}
        self.alphas = nn.Parameter(torch.ones(len(views), device=device))

    def collate(self, data: TrainingSet, context: SamplingContext, tokens: list[Windows]) -> Batch:
        batch = super().collate(data, context, tokens)
        documents = data.documents.take(context.rows)
        frozen = {name: view.features.collate(documents) for name, view in self.frozen.items()}
        return batch._replace(views=batch.views | frozen)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = []
        for name in self.names:
            network = self.frozen[name].network if name in self.frozen else self.views[name]
            logits.append(network(batch.views[name], batch.vectors).logits.mean(1))
        fused = (self.alphas[:, None, None] * torch.stack(logits)).mean(0)
        return self.task.loss(fused, batch.labels), batch.vectors

    def export(self) -> dict[str, View]:
        views = self.frozen | super().export()
        return {name: views[name] for name in self.names}

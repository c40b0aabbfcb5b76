"""The kernel view: ridge regression with a Gaussian kernel on the encoders' vectors. It reads no graph."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.config import Config
from gfnet.features.summaries import SummaryFeatures, SummarySpec
from gfnet.solvers.ridge import Ridge, fit_ridge
from gfnet.views.base import Network, Output, TrainingModule, ViewType
from gfnet.views.layers import logits_of_estimates
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation


@dataclass(frozen=True, kw_only=True)
class KernelSpec(SummarySpec):
    documents: int  # whose vectors it keeps
    sharpness: float


class KernelNetwork(Network):
    """The buffers are the fields of a `Ridge` that estimates each class's probability."""

    has_vector = False
    keys: Tensor
    coefficients: Tensor
    base: Tensor

    def __init__(self, spec: KernelSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.spec = spec
        self.register_buffer("keys", torch.empty(spec.documents, sum(spec.widths)))
        self.register_buffer("coefficients", torch.empty(spec.documents, spec.classes))
        self.register_buffer("base", torch.empty(spec.classes))

    def forward(self, summaries: Tensor, vectors: Tensor) -> Output:
        ridge = Ridge(self.keys, self.coefficients, self.base, self.spec.sharpness)
        estimates = ridge.estimate(functional.normalize(summaries))
        return Output(logits_of_estimates(estimates, self.spec.multilabel)[:, None], None)


@register_view("kernel")
class KernelTraining(TrainingModule):
    """Regresses the labelled documents' classes, as 0 and 1, on their summaries."""

    view_type = ViewType(KernelSpec, SummaryFeatures, KernelNetwork)
    features: SummaryFeatures
    network: KernelNetwork

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        self.config = config
        self.rows = self.choose_rows(data)
        spec = KernelSpec(
            classes=data.classes,
            widths=data.widths,
            multilabel=data.task.multilabel,
            documents=len(self.rows),
            sharpness=config.kernel.sharpness,
        )
        self.features = SummaryFeatures(spec, data.mean)
        self.network = KernelNetwork(spec)

    def choose_rows(self, data: TrainingSet) -> np.ndarray:
        """The documents whose vectors the view keeps."""
        return data.some_labelled(self.config.kernel.documents)

    def regress(self, keys: Tensor, data: TrainingSet) -> Ridge:
        """The regression on those documents, given their summaries at length 1."""
        return self.regress_labels(keys, self.rows, data)

    def regress_labels(self, keys: Tensor, rows: np.ndarray, data: TrainingSet) -> Ridge:
        """The regression of some labelled rows' classes on their keys."""
        settings = self.config.kernel
        return fit_ridge(keys, data.indicators(rows), settings.sharpness, settings.penalty, data.ranks)

    def solve(self, data: TrainingSet) -> bool:
        summaries = self.features.summaries_of(data.documents, self.rows)
        ridge = self.regress(functional.normalize(torch.from_numpy(summaries).to(self.device)), data)
        self.network.keys = ridge.keys
        self.network.coefficients = ridge.coefficients
        self.network.base = ridge.base
        return True

"""The parts of a view.

    batch = features.collate(documents)             on the host, without torch
    output = network(to_device(batch), vectors)     on the device, with tensors alone

A training module learns the weights, and exports the two as a `View`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.features.base import Features, Spec
from gfnet.features.documents import Documents
from gfnet.hardware.transfer import to_device
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation

FEATURES = "features."  # begins the names of the features' arrays among a view's tensors


class Output(NamedTuple):
    logits: Tensor  # [documents, heads, classes]; each head has its own loss and its own weight in the fusion
    vector: Tensor | None  # [documents, width]: what the heads read


class Network(nn.Module):
    """The half of a view that runs on the device. It takes only tensors, and a document's output depends on it alone.

    `forward(batch, vectors)` gives an `Output`. The batch is what the view's features collated, and
    the vectors are the encoders' [documents, sum of widths].

    Args:
        spec: fixes the size of every tensor.
        implementation: of the kernels. By default, the quickest for the device.
    """

    has_vector: ClassVar[bool] = True
    term_tensors: ClassVar[tuple[str, ...]] = ()  # the entries of its state that have a row for each term

    def __init__(self, spec: Spec, implementation: Implementation | None = None) -> None:
        super().__init__()
        self.implementation = implementation

    def attention(self, batch: Any, vectors: Tensor) -> Tensor:
        """For a batch of one document, the weight of each thing that `Features.attended` lists."""
        return vectors.new_empty(0)


class ViewType(NamedTuple):
    """The classes of a fitted view's parts."""

    spec: type[Spec]
    features: type[Features]
    network: type[Network]

    def assemble(
        self, spec: Spec, tensors: Mapping[str, Tensor], device: torch.device, implementation: Implementation | None
    ) -> "View":
        """The view whose `tensors` these are. It keeps a copy of the network's."""
        arrays = {}
        weights = {}
        for name, tensor in tensors.items():
            if name.startswith(FEATURES):
                arrays[name.removeprefix(FEATURES)] = tensor.numpy().copy()
            else:
                weights[name] = tensor.detach().to(device, copy=True)
        with torch.random.fork_rng(devices=[]):  # the weights that it draws are thrown away
            network = self.network(spec, implementation)
        network.load_state_dict(weights, assign=True)
        return View(self, self.features(spec, **arrays), network.requires_grad_(False).eval(), device)


@dataclass(frozen=True)
class View:
    """A fitted view, which scores new documents without the corpus. It never changes."""

    view_type: ViewType
    features: Features
    network: Network
    device: torch.device

    @property
    def spec(self) -> Any:
        return self.features.spec

    @property
    def has_vector(self) -> bool:
        return self.network.has_vector

    @property
    def tensors(self) -> dict[str, Tensor]:
        """With the spec, all that a model folder stores."""
        return _with_features(self.features, self.network.state_dict())

    @torch.no_grad()
    def __call__(self, documents: Documents) -> Output:
        return self.network(*to_device((self.features.collate(documents), documents.vectors), self.device))

    @torch.no_grad()
    def attention(self, document: Documents) -> dict[int, float]:
        """What the view attends to in one document, if it attends at all. It is the same for every class."""
        batch = self.features.collate(document)
        weights = self.network.attention(*to_device((batch, document.vectors), self.device))
        return dict(zip(self.features.attended(batch).tolist(), weights.tolist(), strict=True))

    def renumbered(self, numbers: np.ndarray) -> "View":
        """The view for another vocabulary, given each word's number there. It loses the UNKNOWN words."""
        if not self.features.term_arrays:
            return self
        features, rows = self.features.renumbered(numbers)
        weights = self.network.state_dict()
        for name in self.network.term_tensors:
            weights[name] = weights[name][rows]
        tensors = _with_features(features, weights)
        return self.view_type.assemble(features.spec, tensors, self.device, self.network.implementation)


def _with_features(features: Features, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    arrays = {FEATURES + name: torch.from_numpy(array) for name, array in features.arrays.items()}
    return {**arrays, **weights}


class SamplingContext(NamedTuple):
    """A micro-batch of training documents."""

    rows: np.ndarray  # theirs in the corpus
    step_rows: np.ndarray  # those of the whole step, over all ranks
    rng: np.random.Generator
    part: int = 0  # of the corpus graph, from which their neighbours come


class TrainingModule(nn.Module):
    """Learns a view from the corpus.

    A subclass's constructor sets `features` and `network`. That is enough if the network trains just as it
    predicts. One that needs more, such as the corpus graph, overrides `collate`, `forward` and `final_weights`.

    All ranks call the constructor, `solve` and `export` together.

    Args:
        config: the run's settings.
        data: the training documents.
    """

    view_type: ClassVar[ViewType]
    can_pad: ClassVar[bool] = False  # whether `pad` leaves so few sizes that a CUDA graph for each is worth it
    features: Features
    network: nn.Module

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__()
        self.implementation = config.implementation
        self.device = data.ranks.device

    @classmethod
    def lacks(cls, classes: Sequence[str], targets: np.ndarray) -> str | None:
        """What the view needs and a corpus with these classes and targets lacks, if anything. It is then left out."""
        return None

    def collate(self, documents: Documents, context: SamplingContext) -> Any:
        """The input for the context's rows of the corpus's `documents`. It may run ahead, so it reads no tensor."""
        return self.features.collate(documents.take(context.rows))

    def pad(self, batch: Any) -> Any:
        """What `collate` gave, at one of a few sizes, and with the same output and gradients."""
        return batch

    def forward(self, batch: Any, vectors: Tensor) -> Output:
        return self.network(batch, vectors)

    def solve(self, data: TrainingSet) -> bool:
        """Fits the weights exactly, if a solver can. Otherwise it returns False, and the loop takes gradient steps."""
        return False

    def final_weights(self) -> dict[str, Tensor]:
        """The state of the network that predicts."""
        return self.network.state_dict()

    @torch.no_grad()
    def export(self) -> View:
        """The view as it now stands. Further training leaves it alone."""
        was_training = self.training
        self.eval()
        tensors = _with_features(self.features, self.final_weights())
        self.train(was_training)
        return self.view_type.assemble(self.features.spec, tensors, self.device, self.implementation)

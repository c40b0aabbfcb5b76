"""The names view: how near a document is to the name of each class. It learns from no label.

The fusion gives it weight only as far as the held-out rows show that the names mean something.
"""

from collections.abc import Sequence

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.config import Config
from gfnet.features.base import Features
from gfnet.features.normalise import normalise
from gfnet.graphs.bank import Normalise
from gfnet.views.base import Network, Output, TrainingModule, ViewType
from gfnet.views.encoder import EncoderSpec
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation

SHARPNESS = 10.0  # a logit over its cosine, which the fusion then calibrates
BEFORE_A_CAPITAL = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")
WORD = regex.compile(r"[\p{L}\p{M}]{2,}|[\p{Lo}\p{So}]")  # a lone letter of an alphabet is a code, as in C04


def spell_name(name: str) -> str:
    """A class's name as plain words.

    Example:
        >>> [spell_name(name) for name in ("card_declined", "BookFlight", "sci.med", "C04", "体育")]
        ['card declined', 'book flight', 'sci med', '', '体育']
    """
    return " ".join(WORD.findall(BEFORE_A_CAPITAL.sub(" ", name))).lower()


class NamesNetwork(Network):
    """The cosine between a document's vector and each name's direction."""

    has_vector = False
    directions: Tensor  # [classes, sum of widths]

    def __init__(self, spec: EncoderSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.normalise = Normalise(spec.widths)
        self.register_buffer("directions", torch.empty(spec.classes, sum(spec.widths)))

    def forward(self, batch: tuple, vectors: Tensor) -> Output:
        cosines = functional.normalize(self.normalise(vectors)) @ self.directions.T
        return Output(SHARPNESS * cosines[:, None], None)


@register_view("names")
class NamesTraining(TrainingModule):
    """A name's direction is how its vector differs from the mean of all names'."""

    view_type = ViewType(EncoderSpec, Features, NamesNetwork)
    network: NamesNetwork

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        spec = EncoderSpec(classes=data.classes, widths=data.widths)
        self.features = Features(spec)
        self.network = NamesNetwork(spec)

    @classmethod
    def lacks(cls, classes: Sequence[str], targets: np.ndarray) -> str | None:
        if len(set(map(spell_name, classes)) - {""}) < 2:
            return "classes that are named with words"
        return None

    def solve(self, data: TrainingSet) -> bool:
        names = [spell_name(name) for name in data.names]
        distinct, numbers = np.unique(names, return_inverse=True)
        encoded, widths = data.encode_words(distinct.tolist())
        vectors = torch.from_numpy(normalise(encoded, data.mean, widths)[numbers])
        has_words = torch.tensor([bool(name) for name in names])
        directions = functional.normalize(vectors - vectors[has_words].mean(0)) * has_words[:, None]
        self.network.load_state_dict({"directions": directions, "normalise.mean": torch.from_numpy(data.mean)})
        return True

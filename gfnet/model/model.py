"""The fitted model: texts to probabilities and embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from gfnet.config import WITHOUT_VECTORS, Config
from gfnet.data.duplicates import Seen
from gfnet.data.labels import Label, to_labels
from gfnet.data.ragged import cut
from gfnet.encoders.options import EncodingOptions
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.features.documents import Documents
from gfnet.features.words import Vocabulary
from gfnet.hardware.memory import USE_THE_CPU, memory_advice
from gfnet.io.arrays import LabelType
from gfnet.model.settings import recorded_config
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.views.base import View
from gfnet.views.ensemble import Ensemble, Logits, Outputs, gather_logits, logits_of, vectors_of

TEXTS_PER_BLOCK = 4096  # encoded together, which bounds memory and lets equal lengths share a call
CHARACTERS_PER_BLOCK = 2**20


class Record(NamedTuple):
    """What a model remembers of its training. No answer depends on it."""

    seen: Seen
    curves: dict[str, list[dict[str, float]]]  # the epochs of each job
    settings: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """Classifies and embeds new texts. `fit` makes one, and `load_model` opens a saved one.

    Example:
        >>> model = load_model(Path("model"))  # doctest: +SKIP
        >>> model.labels(model.fusion.scores(model.logits(["garlic soup"])))  # doctest: +SKIP
        ['food']
    """

    classes: list[str]
    vocabulary: Vocabulary
    encoders: EncoderStack
    options: EncodingOptions
    ensemble: Ensemble
    fusion: Fusion
    decision: Decision
    record: Record
    device: torch.device
    label_type: LabelType = "str"  # of a Python caller's labels
    reading: dict[str, Any] = field(default_factory=dict)  # the training file's columns

    @property
    def views(self) -> dict[str, View]:
        return self.ensemble.views

    @property
    def config(self) -> Config:
        """The settings that trained it, to show or to train with again."""
        return recorded_config(self.record.settings)

    @property
    def caches(self) -> bool:
        """Whether its vectors are worth keeping on disk."""
        return self.options.cache

    @memory_advice("encoding the texts", USE_THE_CPU)
    def read(self, texts: Sequence[str], *, cached: bool = False, what: str = "texts") -> Documents:
        """Numbers and encodes texts, through the vector cache if `cached`. `what` names them to the user."""
        encoded = self.encoders.encode(texts, cached=cached, what=what, sentences=self.options.sentences)
        return Documents.read(texts, self.vocabulary, encoded.vectors.numpy(), encoded.sentences)

    def run(self, documents: Documents) -> Outputs:
        """The views' outputs for documents that have been read, a few at a time."""
        return _outputs(self.ensemble, documents)

    def logits(self, texts: Sequence[str], *, cached: bool = False) -> Logits:
        """Each view's [texts, heads, classes]."""
        return gather_logits(self._run(self.ensemble, texts, cached))

    def stream_logits(self, texts: Sequence[str], *, cached: bool = False) -> Iterator[Logits]:
        """`logits` for a few texts at a time, in memory that does not grow with their number."""
        return map(logits_of, self._run(self.ensemble, texts, cached))

    def stream_scores(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """The fusion's scores [texts, classes], a few texts at a time. A head without weight is not run."""
        return map(self.fusion.scores, self._answering.stream_logits(texts))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """The fusion's [texts, classes]."""
        return np.concatenate([self.fusion.task.probabilities(scores) for scores in self.stream_scores(texts)])

    def labels(self, scores: np.ndarray) -> list[Label]:
        """The answers, from the fusion's scores [texts, classes]."""
        return to_labels(self.decision.targets(scores), self.classes)

    def embed(self, texts: Sequence[str], view: str | None = None, *, cached: bool = False) -> np.ndarray:
        """[texts, width]: the views' vectors, or one view's, each at unit length and joined."""
        return np.concatenate(list(self.stream_vectors(texts, view, cached=cached)))

    def stream_vectors(
        self, texts: Sequence[str], view: str | None = None, *, cached: bool = False
    ) -> Iterator[np.ndarray]:
        """`embed` for a few texts at a time."""
        names = [name for name, each in self.views.items() if each.has_vector]
        if view is not None and view not in names:
            raise GfnetError(f"the model has no {view!r} vector; it has {', '.join(names) or 'none'}")
        if not names:
            raise GfnetError("none of the model's views has a vector")
        ensemble = self.ensemble.only(names if view is None else [view])
        return map(vectors_of, self._run(ensemble, texts, cached))

    @cached_property
    def _answering(self) -> "Model":
        """The model without what its answers do not depend on."""
        ensemble = self.ensemble.weighing(self.fusion.weights)
        reads_vectors = any(name not in WITHOUT_VECTORS for name in ensemble.views)
        return replace(self, ensemble=ensemble, encoders=self.encoders if reads_vectors else EncoderStack([]))

    def _run(self, ensemble: Ensemble, texts: Sequence[str], cached: bool) -> Outputs:
        if not len(texts):
            raise GfnetError("there are no texts")
        costs = np.fromiter(map(len, texts), np.int64, len(texts)) + CHARACTERS_PER_BLOCK // TEXTS_PER_BLOCK
        for rows in cut(np.arange(len(texts)), costs, CHARACTERS_PER_BLOCK):
            start = rows[0]
            end = rows[-1] + 1
            documents = self.read(
                texts[start:end], cached=cached, what=f"texts {start + 1:,}-{end:,} of {len(texts):,}"
            )
            yield from _outputs(ensemble, documents)


def _outputs(ensemble: Ensemble, documents: Documents) -> Outputs:
    with memory_advice("running the views", USE_THE_CPU):
        yield from ensemble.run(documents)

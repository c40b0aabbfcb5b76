"""The fitted model: texts to probabilities and embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from gfnet.config import Config
from gfnet.data.duplicates import Seen
from gfnet.data.labels import Label, to_labels
from gfnet.data.ragged import cut
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.features.words import Vocabulary
from gfnet.hardware.memory import USE_THE_CPU, memory_advice
from gfnet.io.arrays import LabelType
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.views.base import Output, View
from gfnet.views.documents import Documents

TEXTS_PER_BLOCK = 4096  # encoded together, which bounds memory and lets equal lengths share a call
CHARACTERS_PER_BLOCK = 2**20
WORDS_PER_DOCUMENT = 16  # that each counts as having, on top of its own
CLASSES_PER_WORD = 16  # this many classes cost a document as much memory as a word
WORDS_PER_BATCH_ROW = 64  # a call of the views takes this many times `training.batch_size`

Outputs = Iterator[dict[str, Output]]
Logits = dict[str, np.ndarray]  # each view's [documents, heads, classes]


def run_views(views: Mapping[str, View], documents: Documents, config: Config) -> Outputs:
    """The views' outputs for new documents, a few at a time."""
    classes = max(view.shape.classes for view in views.values())
    costs = documents.words.lengths + WORDS_PER_DOCUMENT + classes // CLASSES_PER_WORD
    for own in cut(np.arange(len(documents)), costs, WORDS_PER_BATCH_ROW * config.training.batch_size):
        batch = documents if len(own) == len(documents) else documents.take(own)
        with torch.no_grad():
            outputs = {name: view(batch) for name, view in views.items()}
        yield outputs


def _logits_of(call: Mapping[str, Output]) -> Logits:
    return {name: output.logits.numpy(force=True) for name, output in call.items()}


def _vectors_of(call: Mapping[str, Output]) -> np.ndarray:
    vectors = [functional.normalize(output.vector) for output in call.values() if output.vector is not None]
    return torch.cat(vectors, dim=1).numpy(force=True)


def gather_logits(outputs: Outputs) -> Logits:
    calls = list(map(_logits_of, outputs))
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def gather_vectors(outputs: Outputs) -> np.ndarray:
    """The views' vectors, each at unit length and joined."""
    return np.concatenate(list(map(_vectors_of, outputs)))


class Record(NamedTuple):
    """What a model remembers of its training."""

    seen: Seen
    curves: dict[str, list[dict[str, float]]]  # the epochs of each job


@dataclass(frozen=True)
class Model:
    config: Config
    classes: list[str]
    vocabulary: Vocabulary
    encoders: EncoderStack
    views: dict[str, View]
    fusion: Fusion
    decision: Decision
    record: Record
    device: torch.device
    label_type: LabelType = "str"  # of a Python caller's labels
    reading: dict[str, Any] = field(default_factory=dict)  # the training file's columns

    @property
    def caches(self) -> bool:
        """Whether its vectors are worth keeping on disk."""
        return self.config.cache and not self.config.tune

    @memory_advice("encoding the texts", USE_THE_CPU)
    def read(self, texts: Sequence[str], *, cached: bool = False, what: str = "texts") -> Documents:
        encoded = self.encoders.encode(texts, cached=cached, what=what, sentences=self.config.reads_sentences)
        return Documents.read(texts, self.vocabulary, encoded).to(self.device)

    def run(self, documents: Documents) -> Outputs:
        return self._outputs(self.views, documents)

    def logits(self, texts: Sequence[str], *, cached: bool = False) -> Logits:
        return gather_logits(self._run(self.views, texts, cached))

    def stream_logits(self, texts: Sequence[str], *, cached: bool = False) -> Iterator[Logits]:
        """`logits` for a few texts at a time, in memory that does not grow with their number."""
        return map(_logits_of, self._run(self.views, texts, cached))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, classes]"""
        return np.concatenate([self.fusion.probabilities(logits) for logits in self.stream_logits(texts)])

    def labels(self, scores: np.ndarray) -> list[Label]:
        """The answers, from the fusion's scores."""
        return to_labels(self.decision.targets(scores), self.classes)

    def embed(self, texts: Sequence[str], view: str | None = None, *, cached: bool = False) -> np.ndarray:
        """[texts, width]: the views' vectors, or one view's, each at unit length and joined."""
        return np.concatenate(list(self.stream_vectors(texts, view, cached=cached)))

    def stream_vectors(
        self, texts: Sequence[str], view: str | None = None, *, cached: bool = False
    ) -> Iterator[np.ndarray]:
        """`embed` for a few texts at a time."""
        views = {name: module for name, module in self.views.items() if module.has_vector}
        if view is not None and view not in views:
            raise GfnetError(f"the model has no {view!r} vector; it has {', '.join(views) or 'none'}")
        if not views:
            raise GfnetError("none of the model's views has a vector")
        return map(_vectors_of, self._run({view: views[view]} if view else views, texts, cached))

    def _run(self, views: Mapping[str, View], texts: Sequence[str], cached: bool) -> Outputs:
        if not len(texts):
            raise GfnetError("there are no texts")
        costs = np.fromiter(map(len, texts), np.int64, len(texts)) + CHARACTERS_PER_BLOCK // TEXTS_PER_BLOCK
        for rows in cut(np.arange(len(texts)), costs, CHARACTERS_PER_BLOCK):
            first, block = rows[0], texts[rows[0] : rows[-1] + 1]
            what = f"texts {first + 1:,}-{first + len(block):,} of {len(texts):,}"
            yield from self._outputs(views, self.read(block, cached=cached, what=what))

    def _outputs(self, views: Mapping[str, View], documents: Documents) -> Outputs:
        with memory_advice("running the views", USE_THE_CPU):
            yield from run_views(views, documents, self.config)

"""The fitted model: texts to probabilities and embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from gfnet.config import Config
from gfnet.corpus.arrays import LabelType
from gfnet.corpus.duplicates import Seen
from gfnet.corpus.labels import Label, to_labels
from gfnet.corpus.words import Vocabulary
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.hardware.memory import USE_THE_CPU, memory_advice
from gfnet.ragged import cut
from gfnet.views.base import Output, View
from gfnet.views.documents import Documents
from gfnet.views.fusion import Fusion, decide

TEXTS_PER_BLOCK = 16384  # encoded together, which bounds memory and lets equal lengths share a call
CHARACTERS_PER_BLOCK = 2**22
WORDS_PER_DOCUMENT = 16  # that each counts as having, on top of its own
WORDS_PER_BATCH_ROW = 64  # a call of the views takes this many times `training.batch_size`

Outputs = Iterator[dict[str, Output]]


def run_views(views: Mapping[str, View], documents: Documents, config: Config) -> Outputs:
    """The views' outputs for new documents, a few at a time."""
    costs = documents.words.lengths + WORDS_PER_DOCUMENT
    for own in cut(np.arange(len(documents)), costs, WORDS_PER_BATCH_ROW * config.training.batch_size):
        batch = documents if len(own) == len(documents) else documents.take(own)
        with torch.no_grad():
            outputs = {name: view(batch) for name, view in views.items()}
        yield outputs


def gather_logits(outputs: Outputs) -> dict[str, np.ndarray]:
    """Each view's [documents, heads, classes]."""
    calls = [{name: output.logits.numpy(force=True) for name, output in call.items()} for call in outputs]
    return {name: np.concatenate([call[name] for call in calls]) for name in calls[0]}


def gather_vectors(outputs: Outputs) -> np.ndarray:
    """The views' vectors, each at unit length and joined."""
    vectors = ([functional.normalize(o.vector) for o in call.values() if o.vector is not None] for call in outputs)
    return np.concatenate([torch.cat(parts, dim=1).numpy(force=True) for parts in vectors])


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

    def logits(self, texts: Sequence[str], *, cached: bool = False) -> dict[str, np.ndarray]:
        return gather_logits(self._run(self.views, texts, cached))

    def probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, classes]"""
        return self.fusion.probabilities(self.logits(texts))

    def labels(self, scores: np.ndarray) -> list[Label]:
        """The likeliest, from the fusion's scores or a view's share of them."""
        return to_labels(decide(scores, self.fusion.multilabel), self.classes)

    def embed(self, texts: Sequence[str], view: str | None = None, *, cached: bool = False) -> np.ndarray:
        """[texts, width]: the views' vectors, or one view's, each at unit length and joined."""
        views = {name: module for name, module in self.views.items() if module.has_vector}
        if view is not None and view not in views:
            raise GfnetError(f"the model has no {view!r} vector; it has {', '.join(views) or 'none'}")
        if not views:
            raise GfnetError("none of the model's views has a vector")
        return gather_vectors(self._run({view: views[view]} if view else views, texts, cached))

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

"""A model's fitted views and its vote, run together on new documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from gfnet.data.ragged import cut
from gfnet.features.documents import Documents
from gfnet.views.base import Output, View

WORDS_PER_DOCUMENT = 16  # that each counts as having, on top of its own
CLASSES_PER_WORD = 16  # this many classes cost a document as much memory as a word
VOTES_WITH = "corpus"  # the fusion and the reports count the vote as a second head of this view

Outputs = Iterator[dict[str, Output]]  # of each view, for a few documents at a time
Logits = dict[str, np.ndarray]  # each view's [documents, heads, classes]


@dataclass(frozen=True)
class Ensemble:
    """The components whose logits the fusion adds up.

    Attributes:
        views: by name.
        vote: of similar documents, if there is one.
        words_per_call: bounds the documents that a network reads at once, and so its memory.
        skips_gat: whether the vote's view gives logits of zero for its own head, without running it.
    """

    views: dict[str, View]
    vote: View | None
    words_per_call: int
    skips_gat: bool = False

    def run(self, documents: Documents) -> Outputs:
        """The views' outputs, a few documents at a time."""
        classes = max(view.spec.classes for view in self.views.values())
        costs = documents.words.lengths + WORDS_PER_DOCUMENT + classes // CLASSES_PER_WORD
        for rows in cut(np.arange(len(documents)), costs, self.words_per_call):
            batch = documents if len(rows) == len(documents) else documents.take(rows)
            yield {name: self._output(name, batch) for name in self.views}

    def weighing(self, weights: Mapping[str, Sequence[float]]) -> "Ensemble":
        """Without the work that is wasted under those weights of each view's heads. It gives the same fused scores."""
        views = {name: view for name, view in self.views.items() if any(weights[name])}
        if self.vote is None:
            return Ensemble(views, None, self.words_per_call)
        gat_weight, vote_weight = weights[VOTES_WITH]
        return Ensemble(views, self.vote if vote_weight else None, self.words_per_call, skips_gat=not gat_weight)

    def only(self, names: Iterable[str]) -> "Ensemble":
        """Those views, without the vote."""
        return Ensemble({name: self.views[name] for name in names}, None, self.words_per_call)

    def renumbered(self, numbers: np.ndarray) -> "Ensemble":
        """For another vocabulary, given each word's number there."""
        views = {name: view.renumbered(numbers) for name, view in self.views.items()}
        return Ensemble(views, self.vote, self.words_per_call)

    def _output(self, name: str, documents: Documents) -> Output:
        if name != VOTES_WITH or self.vote is None:
            return self.views[name](documents)
        votes = self.vote(documents).logits
        if self.skips_gat:
            logits, vector = torch.zeros_like(votes), None
        else:
            logits, vector = self.views[name](documents)
        return Output(torch.cat([logits, votes], dim=1), vector)


def logits_of(outputs: Mapping[str, Output]) -> Logits:
    """One call's logits, on the host."""
    return {name: output.logits.numpy(force=True) for name, output in outputs.items()}


def vectors_of(outputs: Mapping[str, Output]) -> np.ndarray:
    """One call's vectors, on the host, with the views' parts at unit length and joined."""
    vectors = [functional.normalize(output.vector) for output in outputs.values() if output.vector is not None]
    return torch.cat(vectors, dim=1).numpy(force=True)


def join_logits(pieces: Iterable[Logits]) -> Logits:
    """The logits of several runs of documents, one after the other."""
    pieces = list(pieces)
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def gather_logits(outputs: Outputs) -> Logits:
    """The logits of all calls."""
    return join_logits(map(logits_of, outputs))


def gather_vectors(outputs: Outputs) -> np.ndarray:
    """The vectors of all calls."""
    return np.concatenate([vectors_of(call) for call in outputs])

"""Edges between similar documents: a document attends to the labelled ones, which send their labels."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gfnet.data.ragged import Ragged, places
from gfnet.encoders.pooling import sum_runs
from gfnet.graphs.sentences import gated_position
from gfnet.views.base import summed_loss
from gfnet.views.documents import Documents, Shape
from gfnet.views.normalise import Normalise

FLOOR = 0.02  # of the vote goes to all classes alike, so that none is ruled out
USUAL_SHARPNESS = 10.0  # over all encoders; the fit starts here, and with few documents stays near
PAIRS_TO_FIT = 2**23
COPY = 0.9999  # a document this similar would give its label away, as a document does to itself
DOCUMENTS_AT_ONCE = 1024


class Vote(nn.Module):
    """An edge's score is each encoder's cosine times its sharpness. The attention is a softmax over all senders."""

    keys: Tensor
    labels: Tensor
    sharpness: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.widths, self.classes = shape.widths, shape.classes
        self.normalise = Normalise(shape.widths)
        self.register_buffer("keys", torch.zeros(shape.documents, sum(shape.widths)))
        marks = torch.zeros(shape.documents, shape.classes * shape.multilabel, dtype=torch.int8)
        self.register_buffer("labels", marks if shape.multilabel else torch.zeros(shape.documents, dtype=torch.int64))
        self.register_buffer("sharpness", torch.full([len(shape.widths)], USUAL_SHARPNESS / len(shape.widths)))

    def forward(self, sentences: Ragged) -> Tensor:
        """[documents, classes]: the log of each class's share of the vote, or with several labels its log-odds."""
        scales = torch.cat([own.expand(width) for own, width in zip(self.sharpness, self.widths, strict=True)])
        return self._logits((self._summaries(sentences) * scales) @ self.keys.T)

    def fit(self, documents: Documents, rows: np.ndarray, labels: np.ndarray) -> None:
        """Stores the senders, and finds the sharpness under which each one's label is likeliest given the others'."""
        self.normalise.fit(documents.vectors[rows])
        blocks = np.array_split(rows, -(-len(rows) // DOCUMENTS_AT_ONCE))
        self.keys = torch.cat([self._summaries(documents.sentences.take(block)) for block in blocks])
        self.labels = torch.from_numpy(labels[rows]).to(self.keys.device)
        asked = slice(None, None, -(-(len(rows) ** 2) // PAIRS_TO_FIT))
        cosines = torch.stack([part[asked] @ part.T for part in self.keys.split(self.widths, dim=1)])
        barred = -1e4 * (cosines.mean(0) > COPY)
        change = torch.zeros_like(self.sharpness, requires_grad=True)
        solver = torch.optim.LBFGS([change], max_iter=10, tolerance_change=1e-4, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            solver.zero_grad()
            logits = self._logits(torch.tensordot(self.sharpness * change.exp(), cosines, 1) + barred)
            value = (summed_loss(logits, self.labels[asked]) + change.square().sum()) / len(logits)
            value.backward()
            return value.detach()

        solver.step(loss)
        self.sharpness *= change.detach().exp()

    def _summaries(self, sentences: Ragged) -> Tensor:
        """The sentences summed under CoGraphNet's position gate, with each encoder's part at unit length."""
        vectors = self.normalise(torch.from_numpy(sentences.values).to(self.keys.device))
        gates = torch.from_numpy(gated_position(places(sentences.lengths))).to(vectors)
        parts = sum_runs(vectors * gates[:, None], sentences.lengths).split(self.widths, dim=1)
        return torch.cat([functional.normalize(part) for part in parts], dim=1)

    def _logits(self, scores: Tensor) -> Tensor:
        if self.labels.dim() > 1:
            return ((1 - FLOOR) * scores.softmax(1) @ self.labels.to(scores) + FLOOR / (1 + self.classes)).logit()
        votes = scores.new_zeros(len(scores), self.classes).index_add(1, self.labels, scores.softmax(1))
        return ((1 - FLOOR) * votes + FLOOR / self.classes).log()

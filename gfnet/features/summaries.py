"""A *summary*: one vector for each document, in which its early sentences count most."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from gfnet.data.ragged import Ragged, offsets_of, positions_in_rows
from gfnet.features.base import Features, Spec
from gfnet.features.documents import Documents
from gfnet.features.normalise import normalise
from gfnet.features.sentence_graphs import SHORTEST, gated_position

DOCUMENTS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class SummarySpec(Spec):
    widths: list[int]  # of the encoders
    multilabel: bool


@dataclass(frozen=True, kw_only=True)
class VoteSpec(SummarySpec):
    voters: int  # labelled documents


@dataclass(frozen=True)
class SummaryFeatures(Features):
    """The centre of the training documents' vectors."""

    spec: SummarySpec
    mean: np.ndarray

    def collate(self, documents: Documents) -> np.ndarray:
        return self.summaries(documents.sentences)

    def summaries_of(self, documents: Documents, rows: np.ndarray) -> np.ndarray:
        """The summaries of many rows of a corpus, which is read a piece at a time."""
        chunks = np.array_split(rows, -(-len(rows) // DOCUMENTS_AT_ONCE))
        return np.concatenate([self.summaries(documents.sentences.take(chunk)) for chunk in chunks])

    def summaries(self, sentences: Ragged) -> np.ndarray:
        """[documents, width]: the sentences summed under CoGraphNet's position gate, with parts of length 1."""
        vectors = normalise(sentences.values, self.mean, self.spec.widths)
        gates = gated_position(positions_in_rows(sentences.lengths)).astype(np.float32)
        sums = csr_array((gates, np.arange(len(gates)), sentences.offsets)) @ vectors
        for part in np.hsplit(sums, offsets_of(self.spec.widths)[1:-1]):
            part /= np.maximum(np.linalg.norm(part, axis=1, keepdims=True), SHORTEST)
        return sums

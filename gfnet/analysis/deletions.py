"""A text's logits with some of its characters deleted, at a cost that grows no faster than the text."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from gfnet.data.ragged import Ragged, cut, offsets_of
from gfnet.encoders.stack import Encoded
from gfnet.features.sentences import sentence_starts
from gfnet.model.model import Model, gather_logits
from gfnet.views.documents import Documents

Spans = Sequence[tuple[int, int]]  # in order, and apart
CHARACTERS_AT_ONCE = 2**19


def without(text: str, spans: Spans) -> str:
    bounds = [0, *(bound for span in spans for bound in span), len(text)]
    return "".join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


class Remainders:
    """Encodes the text once. A deletion takes its tokens' states out of the means, and leaves the others alone."""

    def __init__(self, model: Model, text: str, spans: Spans) -> None:
        """Deletions may be of the `spans` and of sentences."""
        self.model, self.text, self.sentences = model, text, sentence_starts(text)
        bounds = sorted({*self.sentences, *(bound for span in spans for bound in span)})
        self.starts = np.array([0, *bounds])  # of the pieces; the first holds only the opening token
        self.sentence_of = np.searchsorted(self.sentences, self.starts, "right") - 1
        columns: list[np.ndarray] = [np.empty((len(self.starts), 0), np.float32)]
        for encoder in model.encoders.members:
            windows = encoder.windows([text], [self.starts.tolist()])
            columns += [encoder.sentence_sums(windows).numpy(force=True), windows.sentences.values[:, None]]
        self.pieces = np.hstack(columns, dtype=np.float32)  # for each encoder, a piece's sum and its tokens
        self.totals = np.add.reduceat(self.pieces, np.searchsorted(self.sentence_of, range(len(self.sentences))))

    @cached_property
    def whole(self) -> Documents:
        return self._documents([self.text], [self.totals])

    def logits(self, deletions: Sequence[Spans]) -> dict[str, np.ndarray]:
        runs = cut(np.arange(len(deletions)), np.full(len(deletions), len(self.text) + 1), CHARACTERS_AT_ONCE)
        batches = ([deletions[number] for number in run] for run in runs)
        read = (self._documents([without(self.text, x) for x in own], list(map(self._left, own))) for own in batches)
        return gather_logits(output for documents in read for output in self.model.run(documents))

    def logits_alone(self, words: Sequence[Spans]) -> dict[str, np.ndarray]:
        """Of each word's first occurrence, as if it were the whole text."""
        texts = [self.text[slice(*spans[0])] for spans in words]
        sums = [self.pieces[self._pieces_in(spans[:1])].sum(0, keepdims=True) for spans in words]
        return gather_logits(self.model.run(self._documents(texts, sums)))

    def _pieces_in(self, spans: Spans) -> np.ndarray:
        bounds = 1 + np.searchsorted(self.starts[1:], np.array(spans, np.int64).reshape(-1, 2))
        return np.concatenate([np.arange(0), *(np.arange(first, last) for first, last in bounds)])

    def _left(self, spans: Spans) -> np.ndarray:
        totals, gone = self.totals.copy(), self._pieces_in(spans)
        np.subtract.at(totals, self.sentence_of[gone], self.pieces[gone])
        ends = [*self.sentences[1:], len(self.text)]
        return (
            totals[[span not in spans for span in zip(self.sentences, ends, strict=True)]] if len(ends) > 1 else totals
        )

    def _means(self, sums: np.ndarray) -> np.ndarray:
        parts = np.hsplit(sums, np.cumsum(np.add(self.model.encoders.widths, 1), dtype=int))[:-1]
        return np.hstack([sums[:, :0], *(part[:, :-1] / np.maximum(part[:, -1:], 1) for part in parts)])

    def _documents(self, texts: list[str], sentences: list[np.ndarray]) -> Documents:
        vectors = torch.from_numpy(self._means(np.stack([own.sum(0) for own in sentences])))
        means = Ragged(self._means(np.concatenate(sentences)), offsets_of(list(map(len, sentences))))
        return Documents.read(texts, self.model.vocabulary, Encoded(vectors, means)).to(self.model.device)

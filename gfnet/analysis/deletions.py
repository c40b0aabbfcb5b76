"""A text's logits with some of its characters deleted, at a cost that grows no faster than the text."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from gfnet.data.ragged import Ragged, cut, offsets_of, runs_from
from gfnet.features.documents import Documents
from gfnet.features.sentences import sentence_starts
from gfnet.model.model import Model
from gfnet.views.ensemble import gather_logits

Spans = Sequence[tuple[int, int]]  # (start, end) in characters, in order and without overlap
CHARACTERS_AT_ONCE = 2**19


def without(text: str, spans: Spans) -> str:
    """The text with those spans deleted."""
    kept = []
    position = 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    kept.append(text[position:])
    return "".join(kept)


class Remainders:
    """What remains of one text after each of many deletions, from a single pass of the encoders.

    A vector is a mean of token states. A deletion takes its tokens' states out of the means, and leaves the others
    alone. So the text is cut into *pieces* wherever a deletion may start or end, and each piece keeps its *sums*: for
    each encoder in turn, the sum of its tokens' states and then their number.

    Args:
        model: whose logits are wanted.
        text: the whole text.
        spans: those that may be deleted. Sentences always may.

    Attributes:
        sentences: the span of each sentence.
    """

    def __init__(self, model: Model, text: str, spans: Spans) -> None:
        self.model = model
        self.text = text
        starts = sentence_starts(text)
        ends = [*starts[1:], len(text)]
        self.sentences = list(zip(starts, ends, strict=True))

        bounds = set(starts)
        for span in spans:
            bounds.update(span)
        self._piece_starts = np.array([0, *sorted(bounds)])  # the first piece holds only the opening token
        self._piece_sentences = np.searchsorted(starts, self._piece_starts, side="right") - 1
        self._piece_sums = self._encode_pieces()
        first_pieces = np.searchsorted(self._piece_sentences, range(len(starts)))
        self._sentence_sums = np.add.reduceat(self._piece_sums, first_pieces)

    @cached_property
    def whole(self) -> Documents:
        """The text with nothing deleted."""
        return self._documents([self.text], [self._sentence_sums])

    def logits(self, deletions: Sequence[Spans]) -> dict[str, np.ndarray]:
        """By view, [deletions, heads, classes]: the logits of the text after each deletion."""
        batches = self._batches_after(deletions)
        return gather_logits(output for documents in batches for output in self.model.run(documents))

    def logits_alone(self, words: Sequence[Spans]) -> dict[str, np.ndarray]:
        """By view, [words, heads, classes]: the logits of each word's first occurrence, taken as a whole text."""
        texts = []
        sums = []
        for spans in words:
            start, end = spans[0]
            texts.append(self.text[start:end])
            pieces = self._pieces_in([(start, end)])
            sums.append(self._piece_sums[pieces].sum(axis=0, keepdims=True))
        return gather_logits(self.model.run(self._documents(texts, sums)))

    def _encode_pieces(self) -> np.ndarray:
        """[pieces, sums]"""
        columns: list[np.ndarray] = [np.empty((len(self._piece_starts), 0), np.float32)]  # a model may have no encoder
        for encoder in self.model.encoders.members:
            windows = encoder.windows([self.text], [self._piece_starts.tolist()])
            columns.append(encoder.sentence_sums(windows).numpy(force=True))
            columns.append(windows.sentences.values[:, None])
        return np.hstack(columns, dtype=np.float32)

    def _batches_after(self, deletions: Sequence[Spans]) -> Iterator[Documents]:
        numbers = np.arange(len(deletions))
        costs = np.full(len(deletions), len(self.text) + 1)
        for batch in cut(numbers, costs, CHARACTERS_AT_ONCE):
            texts = [without(self.text, deletions[number]) for number in batch]
            sums = [self._sums_after(deletions[number]) for number in batch]
            yield self._documents(texts, sums)

    def _pieces_in(self, spans: Spans) -> np.ndarray:
        """The numbers of the pieces that make up the spans."""
        bounds = np.array(spans, np.int64).reshape(-1, 2)
        firsts, ends = 1 + np.searchsorted(self._piece_starts[1:], bounds.T)
        return runs_from(firsts, ends - firsts)

    def _sums_after(self, deletion: Spans) -> np.ndarray:
        """[sentences, sums] of what is left. A sentence that is deleted whole is dropped, unless it is the only one."""
        sums = self._sentence_sums.copy()
        deleted = self._pieces_in(deletion)
        np.subtract.at(sums, self._piece_sentences[deleted], self._piece_sums[deleted])
        if len(self.sentences) == 1:
            return sums
        is_left = [sentence not in deletion for sentence in self.sentences]
        return sums[is_left]

    def _means(self, sums: np.ndarray) -> np.ndarray:
        """[rows, the encoders' widths together], from [rows, sums]."""
        means = [sums[:, :0]]
        first = 0
        for width in self.model.encoders.widths:
            states = sums[:, first : first + width]
            tokens = sums[:, first + width, None]
            means.append(states / np.maximum(tokens, 1))
            first += width + 1
        return np.hstack(means)

    def _documents(self, texts: list[str], sentence_sums: list[np.ndarray]) -> Documents:
        """The views' input for these texts, given each text's [sentences, sums]."""
        text_sums = np.stack([sums.sum(axis=0) for sums in sentence_sums])
        vectors = self._means(text_sums)
        sentence_vectors = self._means(np.concatenate(sentence_sums))
        sentence_counts = [len(sums) for sums in sentence_sums]
        sentences = Ragged(sentence_vectors, offsets_of(sentence_counts))
        return Documents.read(texts, self.model.vocabulary, vectors, sentences)

"""Cuts texts into the windows of tokens that an encoder can read."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from gfnet.data.ragged import Ragged, offsets_of, owners, positions_in_rows, runs_from
from gfnet.errors import GfnetError

TEXTS_PER_CALL = 2048


@dataclass(frozen=True)
class Windows:
    """Token windows, grouped by document. Every document has one at least, and none is empty."""

    tokens: Ragged
    documents: Ragged  # each document's rows of `tokens`
    sentences: Ragged  # the tokens in each of a document's sentences, which add up to its size

    @classmethod
    def grouped(cls, tokens: Ragged, counts: np.ndarray, sentences: Ragged | None = None) -> "Windows":
        """Without `sentences`, each document is one."""
        offsets = offsets_of(counts)
        if sentences is None:
            sentences = Ragged(np.diff(tokens.offsets[offsets]), np.arange(len(offsets)))
        return cls(tokens, Ragged(np.arange(len(tokens)), offsets), sentences)

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def sizes(self) -> np.ndarray:
        """Tokens in each document."""
        return np.diff(self.tokens.offsets[self.documents.offsets])

    def take(self, rows: np.ndarray) -> "Windows":
        chosen = self.documents.take(rows)
        return Windows.grouped(self.tokens.take(chosen.values), chosen.lengths, self.sentences.take(rows))

    def excerpts(self, rows: np.ndarray, most: int, where: np.ndarray) -> "Excerpts":
        """At most `most` adjacent windows of each of the rows, placed by its `where` in [0, 1)."""
        counts = self.documents.offsets[rows + 1] - self.documents.offsets[rows]
        kept = np.minimum(counts, most)
        return Excerpts(
            self.tokens, self.documents.offsets[rows] + (where * (counts - kept + 1)).astype(np.int64), kept
        )


class Excerpts(NamedTuple):
    """Runs of windows. Their sizes are known without reading a token."""

    tokens: Ragged
    firsts: np.ndarray
    counts: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.tokens.offsets[self.firsts + self.counts] - self.tokens.offsets[self.firsts]

    def read(self, which: np.ndarray) -> Windows:
        counts = self.counts[which]
        return Windows.grouped(self.tokens.take(runs_from(self.firsts[which], counts)), counts)


class Windower:
    """Splits a text evenly into as few windows as hold it, each framed by the special tokens."""

    def __init__(self, tokenizer: Any, window: int, filler: int | None = None) -> None:
        """`tokenizer` is of the `tokenizers` library. Where it frames nothing, an empty text is the `filler`."""
        self.tokenizer = tokenizer
        self.filler = filler or 0
        if tokenizer.truncation or tokenizer.padding:
            tokenizer.no_truncation()
            tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # so that a "[SEP]" in a user's text stays text
        [probe] = tokenizer.encode_batch(["a"])
        unframed = np.flatnonzero(np.array(probe.special_tokens_mask) == 0)
        self.prefix: list[int] = probe.ids[: unframed[0]]
        self.suffix: list[int] = probe.ids[unframed[-1] + 1 :]
        self.room = window - len(self.prefix) - len(self.suffix)
        if self.room < 1:
            raise GfnetError(f"a window of {window} tokens leaves no room for text")

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state
        self.tokenizer.encode_special_tokens = True  # a tokenizer's pickle leaves this out

    def __call__(self, texts: Sequence[str], sentences: Sequence[list[int]] = ()) -> Windows:
        """`sentences` gives the characters at which each text's sentences start. Without it, a text is one."""
        spans = [slice(first, first + TEXTS_PER_CALL) for first in range(0, len(texts), TEXTS_PER_CALL)]
        calls = [self._tokenize(texts[span], sentences[span] or [[0]] * len(texts[span])) for span in spans]
        body, openings = (Ragged.join(call[part] for call in calls) for part in range(2))
        counts = np.maximum(1, -(-body.lengths // self.room))
        document = owners(counts)
        starts = body.offsets[document] + body.lengths[document] * positions_in_rows(counts) // counts[document]
        lengths = np.diff(starts, append=len(body.values))

        offsets = offsets_of(lengths + len(self.prefix) + len(self.suffix))
        framed = np.empty(offsets[-1], np.int32)
        moved = runs_from(offsets[:-1] + len(self.prefix), lengths)
        framed[moved] = body.values
        framed[offsets[:-1, None] + np.arange(len(self.prefix))] = self.prefix
        framed[offsets[1:, None] + np.arange(-len(self.suffix), 0)] = self.suffix

        # A special token counts towards the sentence before it, or else towards the first.
        first = offsets[offsets_of(counts)[:-1]][owners(openings.lengths)]
        later = (positions_in_rows(openings.lengths) > 0) & (body.lengths[owners(openings.lengths)] > 0)
        document = owners(openings.lengths)[later]
        opening = openings.values[later]
        past = np.where(opening == body.lengths[document], 1, 0)  # it starts after the last token
        first[later] = moved[body.offsets[document] + opening - past] + past
        sizes = Ragged(np.diff(first, append=len(framed)), openings.offsets)
        return Windows.grouped(Ragged(framed, offsets), counts, sizes)

    def _tokenize(self, texts: Sequence[str], sentences: Sequence[list[int]]) -> tuple[Ragged, Ragged]:
        """Each text's tokens, and the place among them where each of its sentences opens."""
        needs_offsets = any(len(starts) > 1 for starts in sentences)
        encode = self.tokenizer.encode_batch if needs_offsets else self.tokenizer.encode_batch_fast
        encodings = encode(list(texts), add_special_tokens=False)
        rows = [encoding.ids for encoding in encodings]
        if not self.prefix and not self.suffix:  # an empty text would leave nothing to pool
            rows = [row or [self.filler] for row in rows]
        return Ragged.of(rows), Ragged.of(list(map(_openings, texts, sentences, rows, encodings)))


def _openings(text: str, sentences: list[int], tokens: list[int], encoding: Any) -> list[int]:
    """Tokens without offsets count as equally long."""
    starts = sentences[1:]
    if not starts or (spans := encoding.offsets) is None:
        return [0, *(start * len(tokens) // len(text) for start in starts)]
    return [0, *(bisect_right(spans, start, key=itemgetter(1)) for start in starts)]

"""Cuts texts into the windows of tokens that an encoder can read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gfnet.errors import GfnetError
from gfnet.ragged import Ragged, offsets_of, owners, places

TEXTS_PER_CALL = 2048


@dataclass(frozen=True)
class Windows:
    """Token windows, grouped by document. Every document has one at least, and none is empty."""

    tokens: Ragged
    documents: Ragged  # each document's rows of `tokens`

    @classmethod
    def grouped(cls, tokens: Ragged, counts: np.ndarray) -> "Windows":
        return cls(tokens, Ragged(np.arange(len(tokens)), offsets_of(counts)))

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def sizes(self) -> np.ndarray:
        """Tokens in each document."""
        return np.diff(self.tokens.offsets[self.documents.offsets])

    def take(self, rows: np.ndarray) -> "Windows":
        chosen = self.documents.take(rows)
        return Windows.grouped(self.tokens.take(chosen.values), chosen.lengths)

    def excerpt(self, most: int, where: np.ndarray) -> "Windows":
        """At most `most` adjacent windows of each document, placed by its `where` in [0, 1)."""
        counts = self.documents.lengths
        kept = np.minimum(counts, most)
        starts = self.documents.offsets[:-1] + (where * (counts - kept + 1)).astype(np.int64)
        return Windows.grouped(self.tokens.take(self.documents.spans(starts, kept).values), kept)


class Windower:
    """Splits a text evenly into as few windows as hold it, each framed by the special tokens."""

    def __init__(self, tokenizer: Any, window: int) -> None:
        self.tokenizer = tokenizer
        probe = tokenizer("a", return_special_tokens_mask=True)
        own = np.flatnonzero(np.array(probe["special_tokens_mask"]) == 0)
        self.prefix: list[int] = probe["input_ids"][: own[0]]
        self.suffix: list[int] = probe["input_ids"][own[-1] + 1 :]
        self.room = window - len(self.prefix) - len(self.suffix)
        if self.room < 1:
            raise GfnetError(f"a window of {window} tokens leaves no room for text")

    def __call__(self, texts: Sequence[str]) -> Windows:
        body = Ragged.join(self._tokenize(texts[i : i + TEXTS_PER_CALL]) for i in range(0, len(texts), TEXTS_PER_CALL))
        counts = np.maximum(1, -(-body.lengths // self.room))
        document = owners(counts)
        starts = body.offsets[document] + body.lengths[document] * places(counts) // counts[document]
        lengths = np.diff(starts, append=len(body.values))

        offsets = offsets_of(lengths + len(self.prefix) + len(self.suffix))
        framed = np.empty(offsets[-1], np.int32)
        framed[np.repeat(offsets[:-1] + len(self.prefix), lengths) + places(lengths)] = body.values
        framed[offsets[:-1, None] + np.arange(len(self.prefix))] = self.prefix
        framed[offsets[1:, None] + np.arange(-len(self.suffix), 0)] = self.suffix
        return Windows.grouped(Ragged(framed, offsets), counts)

    def _tokenize(self, texts: Sequence[str]) -> Ragged:
        rows = self.tokenizer(
            list(texts),
            add_special_tokens=False,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]
        if not self.prefix and not self.suffix:  # an empty text would leave nothing to pool
            rows = [row or [self.tokenizer.eos_token_id or 0] for row in rows]
        return Ragged.of(rows)

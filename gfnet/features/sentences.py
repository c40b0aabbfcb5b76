"""Finds where a text's sentences start. Saved models depend on these rules."""

from itertools import pairwise

import regex
import sentencex

LONGEST = 400  # characters; a longer run has no full stops, and is cut into chunks
CHUNK = 200
MAX_SENTENCES = 64  # past this, neighbours are joined, which bounds a sentence graph's size and depth
BLOCK = 20_000  # the segmenter takes quadratic time on unclosed brackets, so it reads this much at once

_LETTER = regex.compile(r"\p{L}")


def _chunk_starts(text: str, start: int, end: int) -> list[int]:
    count = -(-(end - start) // CHUNK) if end - start > LONGEST else 1
    cuts = (start + (end - start) * piece // count for piece in range(1, count))
    return [start, *(max(cut, text.find(" ", cut, cut + CHUNK // 4) + 1) for cut in cuts)]


def sentence_starts(text: str) -> list[int]:
    """Character offsets, the first of which is 0. A piece without letters joins the one before it."""
    found = {
        block + sentence["start_index"]
        for block in range(0, len(text), BLOCK)
        for sentence in sentencex.get_sentence_boundaries("en", text[block : block + BLOCK])[1:]
    }
    bounds = pairwise(sorted({0, *found, len(text)}))
    sentences = [0, *[start for start, end in bounds if _LETTER.search(text, start, end)][1:], len(text)]
    starts = [cut for start, end in pairwise(sentences) for cut in _chunk_starts(text, start, end)]
    kept = min(len(starts), MAX_SENTENCES)
    return [starts[place * len(starts) // kept] for place in range(kept)]

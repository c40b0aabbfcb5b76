"""Finds where a text's sentences start. Saved models depend on these rules."""

import math
from itertools import pairwise

import regex
import sentencex

LONGEST = 400  # characters; a longer run has no full stops, and is cut into chunks
CHUNK = 200  # characters, roughly
MAX_SENTENCES = 64  # past this, neighbours are joined, which bounds a sentence graph's size and depth
BLOCK = 20_000  # the segmenter takes quadratic time on unclosed brackets, so it reads this much at once

_LETTER = regex.compile(r"\p{L}")


def sentence_starts(text: str) -> list[int]:
    """The character offset of each sentence. The first is 0, and there are at most `MAX_SENTENCES`.

    Example:
        >>> sentence_starts("Dr. Lee paid. It was fine.")
        [0, 14]
    """
    starts = _join_letterless(text, _segmenter_starts(text))
    chunk_starts = []
    for start, end in pairwise([*starts, len(text)]):
        chunk_starts += _cut_into_chunks(text, start, end)
    return _thin_out(chunk_starts)


def _segmenter_starts(text: str) -> list[int]:
    starts = {0}
    for offset in range(0, len(text), BLOCK):
        sentences = sentencex.get_sentence_boundaries("en", text[offset : offset + BLOCK])
        for sentence in sentences[1:]:  # the first starts only because the block does
            starts.add(offset + sentence["start_index"])
    return sorted(starts)


def _join_letterless(text: str, starts: list[int]) -> list[int]:
    """Joins a piece without letters to the sentence before it, or at the text's start to the one after it."""
    with_letters = []
    for start, end in pairwise([*starts, len(text)]):
        if _LETTER.search(text, start, end):
            with_letters.append(start)
    return [0, *with_letters[1:]]


def _cut_into_chunks(text: str, start: int, end: int) -> list[int]:
    """The starts of a sentence's chunks, which are of like length and follow a space if one is near."""
    starts = [start]
    length = end - start
    if length <= LONGEST:
        return starts
    count = math.ceil(length / CHUNK)
    for chunk in range(1, count):
        cut = start + length * chunk // count
        space = text.find(" ", cut, cut + CHUNK // 4)
        starts.append(cut if space < 0 else space + 1)
    return starts


def _thin_out(starts: list[int]) -> list[int]:
    """At most `MAX_SENTENCES` of the starts, evenly spaced among them."""
    if len(starts) <= MAX_SENTENCES:
        return starts
    return [starts[index * len(starts) // MAX_SENTENCES] for index in range(MAX_SENTENCES)]

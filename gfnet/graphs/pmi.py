"""Positive pointwise mutual information over sliding windows (deep fusion, eq. 7).

No window is ever listed. Of the windows that hold a keyword, each belongs to the keyword's first
occurrence in it, so an occurrence owns one interval of window starts. The windows that hold two
keywords are then the overlaps of their intervals. Memory grows with the text and the edges kept,
not with the number of pairs.
"""

import numba
import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from gfnet.ragged import Ragged, offsets_of, places
from gfnet_kernels.threads import run_rows


@numba.njit(cache=True)
def _own_windows(tokens: ndarray, offsets: ndarray, window: int, starts: ndarray) -> tuple[ndarray, ndarray]:
    """Each occurrence's (keyword, first start, end start) in text order, and those rows by keyword."""
    occurrences = np.empty((starts[-1], 3), np.int64)
    by_keyword = np.empty(starts[-1], np.int64)
    free, previous = starts.copy(), np.full(len(starts), -1)
    count = 0
    for document in range(len(offsets) - 1):
        begin, end = offsets[document], offsets[document + 1]
        for place in range(begin, end):
            keyword = tokens[place]
            if keyword >= 0:
                occurrences[count, 0] = keyword
                occurrences[count, 2] = min(place, max(begin, end - window)) + 1
                occurrences[count, 1] = min(
                    max(begin, place - window + 1, previous[keyword] + 1), occurrences[count, 2]
                )
                by_keyword[free[keyword]] = count
                free[keyword] += 1
                previous[keyword] = place
                count += 1
    return occurrences, by_keyword


@numba.njit(cache=True, nogil=True)
def _count_pairs(first: int, last: int, index: tuple, window: int, alone: ndarray, total: int, out: tuple) -> None:
    """Writes each keyword's neighbours of positive PMI to its own stretch of `out`."""
    occurrences, by_keyword, starts = index
    room, lengths, neighbours, ratios = out
    together, met = np.zeros(len(alone), np.int64), np.empty(len(alone), np.int64)
    for keyword in range(first, last):
        found = 0
        for own in by_keyword[starts[keyword] : starts[keyword + 1]]:
            low, high = occurrences[own, 1], occurrences[own, 2]
            for near in range(max(0, own - window + 1), min(len(occurrences), own + window)):
                other = occurrences[near, 0]
                shared = min(high, occurrences[near, 2]) - max(low, occurrences[near, 1])
                if shared > 0 and other != keyword:
                    if together[other] == 0:
                        met[found] = other
                        found += 1
                    together[other] += shared

        at, end, full = room[keyword], room[keyword], room[keyword + 1]
        for other in met[:found]:
            ratio = together[other] * float(total) / (float(alone[keyword]) * alone[other])
            together[other] = 0
            if ratio <= (1 if end < full else ratios[at]):
                continue
            if end < full:
                at, end = end, end + 1
            neighbours[at], ratios[at] = other, ratio
            if end == full:  # the next to be displaced is the weakest
                for place in range(room[keyword], full):
                    if ratios[place] < ratios[at]:
                        at = place
        lengths[keyword] = end - room[keyword]


def positive_pmi(documents: Ragged, keywords: int, window: int, most: int | None) -> csr_array:
    """[keywords, keywords]: row `i` holds its `most` best neighbours of positive PMI.

    `documents` hold keyword numbers; a negative number is another word, which only takes up room.
    A document shorter than the window is one window.
    """
    tokens, lengths = documents.values.astype(np.int64, copy=False), documents.lengths
    total = int(np.maximum(1, lengths[lengths > 0] - window + 1).sum())
    frequency = np.bincount(tokens[tokens >= 0], minlength=keywords)
    starts = offsets_of(frequency)
    occurrences, by_keyword = _own_windows(tokens, documents.offsets, window, starts)
    alone = np.bincount(occurrences[:, 0], occurrences[:, 2] - occurrences[:, 1], keywords).astype(np.int64)

    room = offsets_of(np.minimum(2 * window * frequency, min(most or keywords, keywords)))
    degrees, neighbours, ratios = np.zeros(keywords, np.int64), np.empty(room[-1], np.int32), np.empty(room[-1])
    out = room, degrees, neighbours, ratios
    run_rows(_count_pairs, starts, (occurrences, by_keyword, starts), window, alone, total, out)
    used = np.repeat(room[:-1], degrees) + places(degrees)
    return csr_array((np.log(ratios[used]).astype(np.float32), neighbours[used], offsets_of(degrees)), (keywords,) * 2)

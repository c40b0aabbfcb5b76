"""Positive pointwise mutual information over sliding windows (deep fusion, eq. 7).

No window is ever listed. Of the windows that hold a keyword, each belongs to the keyword's first
occurrence in it, so an occurrence owns one interval of window starts. The windows that hold two
keywords are then the overlaps of their intervals. The ranks first mark the intervals in their own
documents. Each then counts the pairs of some keywords over all documents, so no counts are exchanged,
and memory grows with the edges kept and not with the number of pairs.
"""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array, vstack

from gfnet.data.ragged import Ragged, cut, offsets_of, runs_from
from gfnet.data.store import Store
from gfnet_kernels.compiling import compiled
from gfnet_kernels.threads import run_rows

OCCURRENCES_AT_ONCE = 2**25


@compiled()
def _own_windows(tokens: ndarray, offsets: ndarray, window: int, totals: ndarray) -> ndarray:
    """From each token's place: its first and its end window start, and where those windows end.

    It also adds up each keyword's windows and occurrences.
    """
    intervals, previous = np.zeros((len(tokens), 3), np.int16), np.full(totals.shape[1], -1)
    for document in range(len(offsets) - 1):
        begin, end = offsets[document], offsets[document + 1]
        totals[0, -1] += max(min(1, end - begin), end - begin - window + 1)  # the last column counts all windows
        for place in range(begin, end):
            keyword = tokens[place]
            if keyword >= 0:
                high = min(place, max(begin, end - window)) + 1
                low = min(max(begin, place - window + 1, previous[keyword] + 1), high)
                intervals[place, 0], intervals[place, 1] = low - place, high - place
                intervals[place, 2] = (min(end, high + window - 1) if low < high else low) - place
                previous[keyword] = place
                totals[0, keyword] += high - low
                totals[1, keyword] += 1
    return intervals


@compiled()
def _find(tokens: ndarray, first: int, starts: ndarray) -> ndarray:
    """The places of the keywords from `first` on, each keyword's from its start."""
    found, free = np.empty(starts[-1], np.int64), starts[:-1].copy()
    for place in range(len(tokens)):
        keyword = tokens[place] - first
        if 0 <= keyword < len(free):
            found[free[keyword]] = place
            free[keyword] += 1
    return found


@compiled(nogil=True)
def _count_pairs(first: int, last: int, index: tuple, window: int, alone: ndarray, out: tuple) -> None:
    """Writes each keyword's neighbours of positive PMI to its own stretch of `out`."""
    tokens, intervals, keywords, found, starts = index
    room, lengths, neighbours, ratios = out
    together, met = np.zeros(len(alone), np.int64), np.empty(len(alone), np.int64)
    for row in range(first, last):
        keyword, count = keywords[row], 0
        for own in found[starts[row] : starts[row + 1]]:
            low, high = own + intervals[own, 0], own + intervals[own, 1]
            for near in range(low, own + intervals[own, 2]):
                shared = max(0, min(high, near + intervals[near, 1]) - max(low, near + intervals[near, 0]))
                other = tokens[near]  # a word that is no keyword has no windows, and falls on the last entry
                met[count] = other
                count += (shared > 0) & (together[other] == 0)
                together[other] += shared

        at, end, full = room[row], room[row], room[row + 1]
        for other in met[:count]:
            ratio = together[other] * float(alone[-1]) / (float(alone[keyword]) * alone[other])
            together[other] = 0
            if other == keyword or ratio <= (1 if end < full else ratios[at]):
                continue
            if end < full:
                at, end = end, end + 1
            neighbours[at], ratios[at] = other, ratio
            if end == full:  # the next to be displaced is the weakest
                for place in range(room[row], full):
                    if ratios[place] < ratios[at]:
                        at = place
        lengths[row] = end - room[row]


def _rows_of(keywords: ndarray, marked: list[ndarray], totals: ndarray, window: int, most: int) -> csr_array:
    (alone, frequency), starts = totals, offsets_of(totals[1, keywords])
    index = *marked, keywords, _find(marked[0], keywords[0], starts), starts
    room = offsets_of(np.minimum(2 * window * frequency[keywords], most))
    degrees, neighbours, ratios = np.zeros(len(keywords), np.int64), np.empty(room[-1], np.int32), np.empty(room[-1])
    run_rows(_count_pairs, starts, index, window, alone, (room, degrees, neighbours, ratios))
    used = runs_from(room[:-1], degrees)
    fields = np.log(ratios[used]).astype(np.float32), neighbours[used], offsets_of(degrees)
    return csr_array(fields, (len(keywords), len(alone) - 1))


def positive_pmi(blocks: Iterable[Ragged], keywords: int, window: int, most: int | None, store: Store) -> csr_array:
    """[keywords, keywords]: row `i` holds its `most` best neighbours of positive PMI.

    This rank's `blocks` of documents hold keyword numbers; -1 is another word, which only takes up room.
    A document shorter than the window is one window.
    """
    ranks, totals = store.ranks, np.zeros((2, keywords + 1), np.int64)
    numbered = ((block.values.astype(np.int32), block.offsets) for block in blocks)
    marked = store.join((tokens, _own_windows(tokens, offsets, window, totals)) for tokens, offsets in numbered)
    totals = ranks.all_reduce_array(totals)
    if not keywords:
        return csr_array((0, 0), dtype=np.float32)
    groups = cut(np.arange(keywords), totals[1, :-1], min(OCCURRENCES_AT_ONCE, totals[1].sum() // ranks.size + 1))
    most = min(most or keywords, keywords)
    rows = ranks.all_gather([_rows_of(own, marked, totals, window, most) for own in groups[ranks.rank :: ranks.size]])
    return vstack([rows[number % ranks.size][number // ranks.size] for number in range(len(groups))], "csr")

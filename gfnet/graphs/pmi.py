"""Positive pointwise mutual information over sliding windows (deep fusion, eq. 7).

    PMI(i, j) = log( windows(i, j) × windows / (windows(i) × windows(j)) )

No window is ever listed. Of the windows that hold a keyword, each belongs to the keyword's first
occurrence in it, so an occurrence owns one interval of window starts. The windows that hold two
keywords are then the overlaps of their intervals. The ranks first mark the intervals in their own
documents. Each then counts the pairs of some keywords over all documents, so no counts are exchanged,
and memory grows with the edges kept and not with the number of pairs.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array, vstack

from gfnet.data.ragged import Ragged, cut, offsets_of, runs_from
from gfnet.data.store import Store
from gfnet_kernels.compiling import compiled
from gfnet_kernels.threads import run_rows

OCCURRENCES_AT_ONCE = 2**25
# The columns of a token's interval, each counted from the token's position.
LOW = 0  # the first start of a window that it owns
HIGH = 1  # one past the last such start
REACH = 2  # one past the last token in those windows
# The rows of the totals [2, keywords + 1]. In the last column, the first row counts all windows.
WINDOWS = 0
OCCURRENCES = 1


def positive_pmi(blocks: Iterable[Ragged], keywords: int, window: int, most: int | None, store: Store) -> csr_array:
    """float32 [keywords, keywords]: row `i` holds keyword `i`'s PMI with its best neighbours, where it is positive.

    Args:
        blocks: this rank's documents, as keyword numbers. Any other word is -1, and only takes up room.
        keywords: their number.
        window: its length in words. A document that is shorter is one window.
        most: the limit on a keyword's neighbours, if any.
        store: holds the marked documents, and has the ranks, which all get the same result.
    """
    ranks = store.ranks
    totals = np.zeros((2, keywords + 1), np.int64)

    def marked_blocks() -> Iterator[tuple[ndarray, ndarray]]:
        for block in blocks:
            block_tokens = block.values.astype(np.int32)
            yield block_tokens, _mark_intervals(block_tokens, block.offsets, window, totals)

    tokens, intervals = store.join(marked_blocks())
    totals = ranks.all_reduce_array(totals)
    if keywords == 0:
        return csr_array((0, 0), dtype=np.float32)

    # The ranks take groups of keywords in turn.
    occurrences = totals[OCCURRENCES, :-1]
    budget = min(OCCURRENCES_AT_ONCE, occurrences.sum() // ranks.size + 1)
    groups = cut(np.arange(keywords), occurrences, budget)
    most = min(most or keywords, keywords)
    parts = []
    for group in groups[ranks.rank :: ranks.size]:
        parts.append(_pmi_rows(group, tokens, intervals, totals, window, most))

    parts_by_rank = ranks.all_gather(parts)
    in_order = []
    for number in range(len(groups)):
        turn, rank = divmod(number, ranks.size)
        in_order.append(parts_by_rank[rank][turn])
    return vstack(in_order, format="csr")


def _pmi_rows(
    group: ndarray, tokens: ndarray, intervals: ndarray, totals: ndarray, window: int, most: int
) -> csr_array:
    """[group, keywords]: the rows of a run of consecutive keywords."""
    windows = totals[WINDOWS]
    occurrences = totals[OCCURRENCES, group]
    starts = offsets_of(occurrences)
    positions = _find_positions(tokens, group[0], starts)

    # Each keyword gets as many slots as it can have neighbours.
    slots = offsets_of(np.minimum(2 * window * occurrences, most))
    degrees = np.zeros(len(group), np.int64)
    neighbours = np.empty(slots[-1], np.int32)
    ratios = np.empty(slots[-1])
    corpus = (tokens, intervals)
    index = (group, positions, starts)
    run_rows(_find_neighbours, starts, corpus, index, windows, (slots, degrees, neighbours, ratios))

    used = runs_from(slots[:-1], degrees)
    pmi = np.log(ratios[used]).astype(np.float32)
    return csr_array((pmi, neighbours[used], offsets_of(degrees)), shape=(len(group), len(windows) - 1))


@compiled()
def _mark_intervals(tokens: ndarray, offsets: ndarray, window: int, totals: ndarray) -> ndarray:
    """int16 [tokens, 3]: each token's `LOW`, `HIGH` and `REACH`. It also adds these documents to the `totals`."""
    intervals = np.zeros((len(tokens), 3), np.int16)
    last_seen = np.full(totals.shape[1], -1)
    for document in range(len(offsets) - 1):
        begin = offsets[document]
        end = offsets[document + 1]
        last_start = max(begin, end - window)
        if end > begin:
            totals[WINDOWS, -1] += last_start - begin + 1
        for position in range(begin, end):
            keyword = tokens[position]
            if keyword < 0:
                continue
            high = min(position, last_start) + 1
            low = max(begin, position - window + 1, last_seen[keyword] + 1)
            low = min(low, high)
            reach = min(end, high + window - 1) if low < high else low
            intervals[position, LOW] = low - position
            intervals[position, HIGH] = high - position
            intervals[position, REACH] = reach - position
            last_seen[keyword] = position
            totals[WINDOWS, keyword] += high - low
            totals[OCCURRENCES, keyword] += 1
    return intervals


@compiled()
def _find_positions(tokens: ndarray, first_keyword: int, starts: ndarray) -> ndarray:
    """Where some consecutive keywords occur. Keyword `first_keyword + k` has its positions from `starts[k]` on."""
    positions = np.empty(starts[-1], np.int64)
    next_free = starts[:-1].copy()
    for position in range(len(tokens)):
        row = tokens[position] - first_keyword
        if 0 <= row < len(next_free):
            positions[next_free[row]] = position
            next_free[row] += 1
    return positions


@compiled(nogil=True)
def _find_neighbours(first: int, last: int, corpus: tuple, index: tuple, windows: ndarray, out: tuple) -> None:
    """For a group's rows `first` to `last`, writes each keyword's best neighbours and their ratios to its slots."""
    tokens, intervals = corpus
    group, positions, starts = index
    slots, degrees, neighbours, ratios = out
    together = np.zeros(len(windows), np.int64)  # all zero again after each keyword
    met = np.empty(len(windows), np.int64)
    for row in range(first, last):
        keyword_positions = positions[starts[row] : starts[row + 1]]
        count = _count_shared_windows(tokens, intervals, keyword_positions, together, met)
        row_neighbours = neighbours[slots[row] : slots[row + 1]]
        row_ratios = ratios[slots[row] : slots[row + 1]]
        degrees[row] = _keep_best(group[row], met[:count], together, windows, row_neighbours, row_ratios)


@compiled(nogil=True)
def _count_shared_windows(
    tokens: ndarray, intervals: ndarray, positions: ndarray, together: ndarray, met: ndarray
) -> int:
    """Adds to `together` the windows that each keyword shares with the one at these positions.

    It lists the keywords that share any in `met`, and returns their number.
    """
    count = 0
    for position in positions:
        low = position + intervals[position, LOW]
        high = position + intervals[position, HIGH]
        reach = position + intervals[position, REACH]
        for near in range(low, reach):
            overlap_low = max(low, near + intervals[near, LOW])
            overlap_high = min(high, near + intervals[near, HIGH])
            shared = max(0, overlap_high - overlap_low)
            other = tokens[near]  # a word that is no keyword owns no windows, and adds 0 to the last entry
            # No branch here, since the processor could not predict it: the entry only stays if it is counted.
            met[count] = other
            is_new = (shared > 0) & (together[other] == 0)
            count += int(is_new)
            together[other] += shared
    return count


@compiled(nogil=True)
def _keep_best(
    keyword: int, met: ndarray, together: ndarray, windows: ndarray, neighbours: ndarray, ratios: ndarray
) -> int:
    """Fills the slots with the keywords whose ratio, the exponential of PMI, is highest and above 1. Returns how many.

    It also sets `together` back to zero.
    """
    all_windows = float(windows[-1])
    keyword_windows = float(windows[keyword])
    kept = 0
    slot = 0  # the next to be written: a free one, or else the weakest
    to_beat = 1.0
    for other in met:
        ratio = together[other] * all_windows / (keyword_windows * windows[other])
        together[other] = 0
        if other == keyword or ratio <= to_beat:
            continue
        if kept < len(ratios):
            slot = kept
            kept += 1
        neighbours[slot] = other
        ratios[slot] = ratio
        if kept == len(ratios):
            for candidate in range(kept):
                if ratios[candidate] < ratios[slot]:
                    slot = candidate
            to_beat = ratios[slot]
    return kept

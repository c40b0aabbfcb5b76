"""N-grams as 64-bit keys, and the most frequent of them."""

from collections.abc import Iterable

import numpy as np

from gfnet.data.ragged import Ragged, offsets_of, owners, places
from gfnet.data.store import Store
from gfnet.features.words import SHARED, UNKNOWN

BASE = 2**21 - 9  # three digits fit in int64; a larger vocabulary only makes a few n-grams share a key
GROUPS = 251  # a prime


def ngram_keys(words: Ragged, longest: int) -> Ragged:
    """Each document's n-grams of known words. A key's digits are the word numbers plus one."""
    digits, place = words.values.astype(np.int64) + 1, places(words.lengths)
    keys = np.zeros((len(digits), longest), np.int64)
    keys[:, 0] = digits
    for n in range(1, longest):
        shorter = np.roll(keys[:, n - 1], 1)
        keys[:, n] = np.where((place >= n) & (shorter != 0) & (words.values != UNKNOWN), shorter * BASE + digits, 0)
    return Ragged(keys.ravel(), words.offsets * longest).where(keys.ravel() != 0)


def _digits(keys: np.ndarray) -> np.ndarray:
    """[n-grams, 3], last word first, and 0 where there is none."""
    return keys[:, None] // BASE ** np.arange(3) % BASE


def renumber_ngrams(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The keys under new `numbers` of the words. One that holds a word without a number becomes UNKNOWN."""
    digits = _digits(keys)
    new_digits = np.append(0, numbers + 1)[digits]
    is_lost = ((digits > 0) & (new_digits == 0)).any(1)
    return np.where(is_lost, UNKNOWN, new_digits @ BASE ** np.arange(3))


def made_of(keys: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Which n-grams hold only marked words."""
    return np.append(True, marked)[_digits(keys)].all(1)


def _tally(ngrams: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys by group, the documents that hold each, and the size of each group."""
    keys, numbers = np.unique(ngrams.values, return_inverse=True)
    pairs = np.sort(owners(ngrams.lengths) << 32 | numbers)
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] & 0xFFFFFFFF, minlength=len(keys))
    groups = (keys % GROUPS).astype(np.uint8)
    order = np.argsort(groups, kind="stable")
    return keys[order], counts[order].astype(np.int32), np.bincount(groups, minlength=GROUPS)


def _best(tables: Iterable[np.ndarray], limit: int) -> np.ndarray:
    """Of [2, n] keys and counts. Ties go to the lower key."""
    table = np.hstack([np.empty((2, 0), np.int64), *tables])
    return table[:, np.lexsort((table[0], -table[1]))[:limit]] if table.shape[1] > limit else table


def frequent_ngrams(blocks: Iterable[Ragged], words: int, least: int, limit: int, store: Store) -> np.ndarray:
    """[2, n]: sorted keys, and the documents that hold each. A word needs two, and a longer n-gram `least`.

    Each rank tallies its blocks of keys, and then adds up some groups of keys over all blocks. So no
    table of all n-grams is ever in memory.
    """
    keys, counts, sizes = store.join(map(_tally, blocks))
    offsets, tables = offsets_of(sizes), []
    for group in range(store.ranks.rank, GROUPS, store.ranks.size):
        own = np.arange(group, len(sizes), GROUPS)
        distinct, numbers = np.unique(Ragged(keys, offsets).take(own).values, return_inverse=True)
        totals = np.bincount(numbers, Ragged(counts, offsets).take(own).values, len(distinct)).astype(np.int64)
        tables.append(np.stack([distinct, totals])[:, totals >= np.where(distinct <= words, SHARED, least)])
        if sum(table.shape[1] for table in tables) > 4 * limit:
            tables = [_best(tables, limit)]
    best = _best(store.ranks.all_gather(_best(tables, limit)), limit)
    return best[:, np.argsort(best[0])]

"""N-grams as 64-bit keys, and the most frequent of them.

A *key* is a number in base `BASE`, with a digit for each word: the word's number plus one. The last word is the
lowest digit, and no key is zero.
"""

from collections.abc import Iterable

import numpy as np

from gfnet.data.ragged import Ragged, offsets_of, owners, positions_in_rows
from gfnet.data.store import Store
from gfnet.features.words import SHARED, UNKNOWN

BASE = 2**21 - 9  # three digits fit in int64; a larger vocabulary only makes a few n-grams share a key
DIGIT_VALUES = BASE ** np.arange(3)
GROUPS = 251  # a prime; a key's group is its remainder by this


def ngram_keys(words: Ragged, longest: int) -> Ragged:
    """The keys of each document's n-grams of known words, in the order in which they end.

    Args:
        words: each document's word numbers.
        longest: the most words in an n-gram, up to 3.
    """
    keys, _ = placed_ngrams(words, longest)
    return keys


def placed_ngrams(words: Ragged, longest: int) -> tuple[Ragged, np.ndarray]:
    """`ngram_keys`, and for each key the position of its last word in its document."""
    digits = words.values.astype(np.int64) + 1
    is_known = words.values != UNKNOWN
    positions = positions_in_rows(words.lengths)
    keys = np.zeros((len(digits), longest), np.int64)  # column n has the n-grams with n words before the last
    keys[:, 0] = digits
    for n in range(1, longest):
        prefixes = np.roll(keys[:, n - 1], 1)
        exists = (positions >= n) & (prefixes != 0) & is_known
        keys[:, n] = np.where(exists, prefixes * BASE + digits, 0)
    flat_keys = keys.ravel()
    is_ngram = flat_keys != 0
    return Ragged(flat_keys, words.offsets * longest).where(is_ngram), positions.repeat(longest)[is_ngram]


def renumber_ngrams(keys: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The keys under new `numbers` [words]. An n-gram with a word whose new number is UNKNOWN becomes UNKNOWN."""
    digits = _digits(keys)
    new_digits = np.append(0, numbers + 1)[digits]
    is_lost = (digits > 0) & (new_digits == 0)
    return np.where(is_lost.any(axis=1), UNKNOWN, new_digits @ DIGIT_VALUES)


def made_of(keys: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """bool [keys]: which n-grams hold only words that `marked`, bool [words], marks."""
    is_allowed_digit = np.append(True, marked)
    return is_allowed_digit[_digits(keys)].all(axis=1)


def frequent_ngrams(blocks: Iterable[Ragged], words: int, least: int, limit: int, store: Store) -> np.ndarray:
    """[2, n-grams]: the sorted keys of the n-grams that most documents hold, and the number of those documents.

    Each rank tallies its blocks, and then adds up some groups of keys over the blocks of all ranks. So no table of
    all n-grams is ever in memory.

    Args:
        blocks: this rank's documents, as `ngram_keys` gives them.
        words: the size of the vocabulary.
        least: the fewest documents for an n-gram of several words. A single word needs `SHARED`.
        limit: the most n-grams to keep.
        store: holds the tallies, and has the ranks.
    """
    ranks = store.ranks
    keys, counts, group_sizes = store.join(map(_tally, blocks))
    offsets = offsets_of(group_sizes)  # a row for each group of each block
    tallied_keys = Ragged(keys, offsets)
    tallied_counts = Ragged(counts, offsets)

    tables = []
    for group in range(ranks.rank, GROUPS, ranks.size):
        rows = np.arange(group, len(group_sizes), GROUPS)
        distinct, numbers = np.unique(tallied_keys.take(rows).values, return_inverse=True)
        totals = np.bincount(numbers, tallied_counts.take(rows).values, len(distinct)).astype(np.int64)
        is_one_word = distinct <= words
        is_frequent = totals >= np.where(is_one_word, SHARED, least)
        tables.append(np.stack([distinct[is_frequent], totals[is_frequent]]))
        candidates = sum(table.shape[1] for table in tables)
        if candidates > 4 * limit:
            tables = [_best(tables, limit)]

    tables_of_ranks = ranks.all_gather(_best(tables, limit))
    best = _best(tables_of_ranks, limit)
    return best[:, np.argsort(best[0])]


def _digits(keys: np.ndarray) -> np.ndarray:
    """[n-grams, 3], last word first, and 0 where there is none."""
    return keys[:, None] // DIGIT_VALUES % BASE


def _tally(ngrams: Ragged) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct keys in the order of their groups, the documents that hold each, and the size of each group."""
    keys, numbers = np.unique(ngrams.values, return_inverse=True)
    # A document in the high 32 bits and a key's number in the low ones, so that one sort finds the repeats.
    pairs = np.sort(owners(ngrams.lengths) << 32 | numbers)
    is_first = np.diff(pairs, prepend=-1) > 0
    counts = np.bincount(pairs[is_first] & 0xFFFFFFFF, minlength=len(keys))

    groups = (keys % GROUPS).astype(np.uint8)
    order = np.argsort(groups, kind="stable")
    group_sizes = np.bincount(groups, minlength=GROUPS)
    return keys[order], counts[order].astype(np.int32), group_sizes


def _best(tables: Iterable[np.ndarray], limit: int) -> np.ndarray:
    """The `limit` columns with the highest counts, of tables [2, n] of keys and counts. Ties go to the lower key."""
    table = np.hstack([np.empty((2, 0), np.int64), *tables])
    keys, counts = table
    if len(keys) <= limit:
        return table
    order = np.lexsort((keys, -counts))
    return table[:, order[:limit]]

"""Deals the training documents out to parts, and the parts to ranks. A document takes its edges with it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy import ndarray

from gfnet.distributed import Ranks
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.tfidf import most_frequent
from gfnet_kernels.compiling import compiled

WORDS_TRACKED = 2**17
HUB_SHARE = 0.05  # a word in more of the documents touches every part, whatever is done
SLACK = 0.1  # a part may lead by this share of the words that it has yet to get


@compiled(fastmath=True)
def _assign(documents: tuple, order: ndarray, strata: ndarray, table: tuple, parts: int) -> ndarray:
    """In `order`, each document joins the part that has most of its rare words, of those that are due to get one."""
    (words, starts, sizes), (slots, weights) = documents, table
    holds, affinity = np.zeros((len(weights), parts), np.uint8), np.empty(parts, np.float32)
    loads, counts = np.zeros(parts, np.int64), np.zeros((strata.max() + 1, parts), np.int64)
    part_of, left, left_in = np.empty(len(order), np.int32), sizes.sum() + len(sizes), np.bincount(strata)
    for document in order:
        own, stratum = words[starts[document] : starts[document] + sizes[document]], strata[document]
        affinity[:] = 0
        for word in own:
            slot = slots[word]
            if slot >= 0:
                for part in range(parts):
                    affinity[part] += weights[slot] * holds[slot, part]
        most_words = loads.min() + SLACK * left / parts
        most_documents = counts[stratum].min() + SLACK * left_in[stratum] / parts
        best, standing = 0, (-1e300, np.float32(0), 0)
        for part in range(parts):
            merit = min(0.0, most_documents - counts[stratum, part]), affinity[part], -loads[part]
            if loads[part] <= most_words and merit > standing:
                best, standing = part, merit
        for word in own:
            if slots[word] >= 0:
                holds[slots[word], best] = 1
        part_of[document] = best
        loads[best] += len(own) + 1
        counts[stratum, best] += 1
        left -= len(own) + 1
        left_in[stratum] -= 1
    return part_of


def partition(blocks: ChunkedCorpus, strata: ndarray, parts: int, seed: int) -> ndarray:
    """The part of each of the rows. Words are balanced first, then each stratum, and then rare words stay together.

    Parts that followed the topics alone would each hold a few classes, and a keyword would then give
    a document's label away by the neighbours that it is sampled with.
    """
    if parts == 1:
        return np.zeros(len(blocks.rows), np.int32)
    frequency, starts = blocks.frequency, blocks.words.offsets[blocks.rows]

    def assign() -> ndarray:
        tracked = most_frequent(frequency * (frequency > 1) * (frequency < HUB_SHARE * len(starts)), WORDS_TRACKED)
        slots = np.full(len(frequency), -1, np.int32)
        slots[tracked] = np.arange(len(tracked))
        sizes = blocks.words.offsets[blocks.rows + 1] - starts
        order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), -sizes))  # the short ones even it out
        table = slots, (1 / frequency[tracked]).astype(np.float32)
        return _assign((blocks.words.values, starts, sizes), order, strata - strata.min(), table, parts)

    return blocks.store.ranks.on_main_rank(assign)


def holders(part: int, parts: int, ranks: Ranks) -> range:
    """The ranks that hold a part. It has several only if there are more ranks than parts, and the first owns it."""
    return range(part % ranks.size, ranks.size, parts)


@dataclass(frozen=True)
class Holding:
    """The training documents that this rank holds, part by part. A large part is cut into pages at random."""

    parts: int
    part_of: ndarray  # for each row of the corpus; -1 if it does not train
    rows: ndarray  # this rank's
    place: ndarray  # of each row of the corpus in `rows`, or -1
    pages: dict[int, list[slice]]  # of `rows`, for each part that this rank holds
    owns: bool  # whether this rank speaks for its parts

    @classmethod
    def of(cls, blocks: ChunkedCorpus, assigned: ndarray, parts: int, page: int, seed: int) -> Self:
        ranks, part_of, place = blocks.store.ranks, *np.full((2, len(blocks.words)), -1, np.int32)
        part_of[blocks.rows] = assigned
        chunks: list[ndarray] = []
        pages, first = {}, 0
        for part in (part for part in range(parts) if ranks.rank in holders(part, parts, ranks)):
            members = np.random.default_rng([seed, part]).permutation(blocks.rows[assigned == part])
            own = [np.sort(rows) for rows in np.array_split(members, max(1, -(-len(members) // page)))]
            bounds = np.cumsum([first, *map(len, own)]).tolist()
            pages[part], chunks, first = [slice(*pair) for pair in pairwise(bounds)], chunks + own, bounds[-1]
        rows = np.concatenate(chunks)
        place[rows] = np.arange(len(rows))
        return cls(parts, part_of, rows, place, pages, ranks.rank < parts)

    @property
    def all_pages(self) -> list[slice]:
        return [page for pages in self.pages.values() for page in pages]

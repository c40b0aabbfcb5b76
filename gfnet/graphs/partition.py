"""Assigns the training documents to parts, and the parts to ranks. A document takes its edges with it."""

from dataclasses import dataclass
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
ABSENT = -1


@compiled(fastmath=True)
def _assign(documents: tuple, order: ndarray, strata: ndarray, tracked: tuple, parts: int) -> ndarray:
    """In `order`, each document joins the part that has most of its rare words, of those that are due to get one."""
    words, starts, sizes = documents
    slot_of, weights = tracked
    has_word = np.zeros((len(weights), parts), np.uint8)
    affinity = np.empty(parts, np.float32)
    loads = np.zeros(parts, np.int64)
    counts = np.zeros((strata.max() + 1, parts), np.int64)
    load_left = sizes.sum() + len(sizes)
    documents_left = np.bincount(strata)

    part_of = np.empty(len(order), np.int32)
    for document in order:
        text = words[starts[document] : starts[document] + sizes[document]]
        stratum = strata[document]
        affinity[:] = 0
        for word in text:
            slot = slot_of[word]
            if slot != ABSENT:
                for part in range(parts):
                    affinity[part] += weights[slot] * has_word[slot, part]

        most_load = loads.min() + SLACK * load_left / parts
        most_documents = counts[stratum].min() + SLACK * documents_left[stratum] / parts
        best = 0
        best_merit = (-1e300, np.float32(0), 0)
        for part in range(parts):
            room = min(0.0, most_documents - counts[stratum, part])
            merit = (room, affinity[part], -loads[part])
            if loads[part] <= most_load and merit > best_merit:
                best = part
                best_merit = merit

        for word in text:
            if slot_of[word] != ABSENT:
                has_word[slot_of[word], best] = 1
        part_of[document] = best
        loads[best] += len(text) + 1
        counts[stratum, best] += 1
        load_left -= len(text) + 1
        documents_left[stratum] -= 1
    return part_of


def partition(corpus: ChunkedCorpus, strata: ndarray, parts: int, seed: int) -> ndarray:
    """The part of each training row. Words are balanced first, then each stratum, and then rare words stay together.

    Parts that followed the topics alone would each hold a few classes, and a keyword would then give
    a document's label away by the neighbours that it is sampled with.
    """
    if parts == 1:
        return np.zeros(len(corpus.rows), np.int32)
    frequency = corpus.frequency  # all ranks count together

    def assign() -> ndarray:
        is_rare = (frequency > 1) & (frequency < HUB_SHARE * len(corpus.rows))
        tracked = most_frequent(np.where(is_rare, frequency, 0), WORDS_TRACKED)
        slot_of = np.full(len(frequency), ABSENT, np.int32)
        slot_of[tracked] = np.arange(len(tracked))
        weights = (1 / frequency[tracked]).astype(np.float32)

        starts = corpus.words.offsets[corpus.rows]
        sizes = corpus.words.offsets[corpus.rows + 1] - starts
        ties = np.random.default_rng(seed).random(len(sizes))
        order = np.lexsort((ties, -sizes))  # the short ones come last, and even it out
        return _assign((corpus.words.values, starts, sizes), order, strata - strata.min(), (slot_of, weights), parts)

    return corpus.store.ranks.on_main_rank(assign)


def holders(part: int, parts: int, ranks: Ranks) -> range:
    """The ranks that hold a part. It has several only if there are more ranks than parts, and the first owns it."""
    return range(part % ranks.size, ranks.size, parts)


@dataclass(frozen=True)
class LocalPartition:
    """The training documents that this rank holds, part by part. A large part is cut into shards at random."""

    parts: int  # over all ranks
    part_of: ndarray  # for each row of the corpus; ABSENT if it does not train
    rows: ndarray  # this rank's
    position_of: ndarray  # for each row of the corpus, its position in `rows`, or ABSENT
    shards: dict[int, list[slice]]  # of `rows`, for each part that this rank holds
    is_owner: bool  # whether this rank speaks for its parts

    @classmethod
    def of(cls, corpus: ChunkedCorpus, assigned: ndarray, parts: int, shard_size: int, seed: int) -> Self:
        """Takes this rank's parts out of a `partition`."""
        ranks = corpus.store.ranks
        part_of = np.full(len(corpus.words), ABSENT, np.int32)
        part_of[corpus.rows] = assigned

        shards: dict[int, list[slice]] = {}
        shard_rows = []
        end = 0
        for part in range(parts):
            if ranks.rank not in holders(part, parts, ranks):
                continue
            members = np.random.default_rng([seed, part]).permutation(corpus.rows[assigned == part])
            shards[part] = []
            for rows in np.array_split(members, max(1, -(-len(members) // shard_size))):
                shard_rows.append(np.sort(rows))
                shards[part].append(slice(end, end + len(rows)))
                end += len(rows)

        rows = np.concatenate(shard_rows)
        position_of = np.full(len(corpus.words), ABSENT, np.int32)
        position_of[rows] = np.arange(len(rows))
        return cls(parts, part_of, rows, position_of, shards, is_owner=ranks.rank < parts)

    def owns(self, rows: ndarray) -> ndarray:
        """bool [rows]: whether this rank speaks for each. Exactly one rank does for a row that trains."""
        return (self.position_of[rows] != ABSENT) & self.is_owner

    @property
    def all_shards(self) -> list[slice]:
        return [shard for shards in self.shards.values() for shard in shards]

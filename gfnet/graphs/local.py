"""This rank's share of the corpus graph, as the corpus view trains on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from gfnet.distributed import Ranks
from gfnet.features.keyword_links import weight_sums
from gfnet.graphs.corpus import CorpusGraph
from gfnet.graphs.partition import LocalPartition


class Shard(NamedTuple):
    """Some documents of one part, which stand for the whole corpus in a micro-batch."""

    positions: slice  # of its documents in the local partition
    edges: csr_array  # [keywords, documents]
    degrees: np.ndarray  # of its documents, with their self-loops


@dataclass(frozen=True)
class LocalGraph:
    """All keywords, and the documents of this rank's parts."""

    graph: CorpusGraph
    partition: LocalPartition
    shards: dict[int, list[Shard]]  # of each of those parts
    weighted: bool  # whether an edge's weight counts
    ranks: Ranks

    @classmethod
    def of(cls, graph: CorpusGraph, partition: LocalPartition, weighted: bool, ranks: Ranks) -> Self:
        """The graph was built on the partition's shards, in their order."""
        matrices = iter(graph.from_documents)
        shards: dict[int, list[Shard]] = {part: [] for part in partition.shards}
        for part, slices in partition.shards.items():
            for positions in slices:
                edges = next(matrices)
                degrees = 1 + weight_sums(edges.T, weighted)
                shards[part].append(Shard(positions, edges, degrees.astype(np.float32)))
        return cls(graph, partition, shards, weighted, ranks)

    def owned_shards(self) -> Iterator[Shard]:
        """Over all ranks, these hold each document once."""
        if self.partition.is_owner:
            for shards in self.shards.values():
                yield from shards

    def keyword_degrees(self) -> np.ndarray:
        """In the whole graph, with self-loops. All ranks call this together."""
        from_documents = np.zeros(len(self.graph.keywords))
        for shard in self.owned_shards():
            from_documents += weight_sums(shard.edges, self.weighted)
        from_keywords = weight_sums(self.graph.from_keywords, self.weighted)
        return (1 + from_keywords + self.ranks.all_reduce_array(from_documents)).astype(np.float32)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # it never changes, and may be as large as the corpus

"""What the corpus view's keywords hear while it trains: this rank's pages of the graph, and the exact pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from gfnet.data.ragged import owners
from gfnet.distributed import Ranks
from gfnet.graphs.corpus import CorpusGraph
from gfnet.graphs.partition import Holding
from gfnet.views.layers import Layer
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import Graph
from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.gat.op import attention_parts

NO_PEAK = -1e30


def weight_sums(matrix: csr_array, weighted: bool) -> np.ndarray:
    """Of each row."""
    return matrix.astype(np.float64).sum(1) if weighted else (matrix > 0).sum(1).astype(np.float64)


class Page(NamedTuple):
    places: slice  # of its documents in the holding
    edges: csr_array  # [keywords, documents]
    degrees: Tensor  # of its documents, with their self-loops


class _Softmax:
    """A softmax-weighted mean for each keyword, over edges that arrive in pieces."""

    def __init__(self, asked: Tensor, width: int, weighted: bool, implementation: Implementation | None) -> None:
        self.asked, self.weighted = asked, weighted
        self.attend = partial(attention_parts, implementation=implementation)
        self.peaks = torch.full_like(asked, NO_PEAK)
        self.sums = asked.new_zeros(*asked.shape, width + 1)  # the last is that of the weights

    def add(self, edges: csr_array, values: Tensor, scores: Tensor) -> None:
        counts, device = np.diff(edges.indptr), values.device
        targets = torch.from_numpy(np.flatnonzero(counts)).to(device)
        edge_index = torch.from_numpy(np.stack([edges.indices, owners(counts[counts > 0])])).to(device)
        bias = torch.from_numpy(np.log(edges.data)).to(values) if self.weighted else None
        graph = Graph.from_edge_index(edge_index, (len(values), len(targets)))
        means, peaks, totals = self.attend(values, scores, self.asked[targets], graph, bias)
        self._raise_peaks(self.peaks.index_put((targets,), torch.maximum(self.peaks[targets], peaks)))
        weights = (totals * (peaks - self.peaks[targets]).exp())[..., None]
        self.sums.index_add_(0, targets, torch.cat([means * weights, weights], dim=2))

    def finish(self, ranks: Ranks) -> Tensor:
        ranks.barrier()
        self._raise_peaks(ranks.all_reduce_max(self.peaks.clone()))
        ranks.all_reduce(self.sums)
        return self.sums[..., :-1] / self.sums[..., -1:]

    def _raise_peaks(self, peaks: Tensor) -> None:
        self.sums *= (self.peaks - peaks).exp()[..., None]
        self.peaks = peaks


@dataclass(frozen=True)
class Neighbours:
    graph: CorpusGraph
    keyword_features: Tensor
    bank: Tensor
    holding: Holding
    pages: dict[int, list[Page]]  # of each part that this rank holds
    ranks: Ranks
    weighted: bool

    @classmethod
    def of(cls, graph: CorpusGraph, keyword_features: Tensor, data: TrainingSet, weighted: bool) -> Self:
        matrices = iter(graph.from_documents)

        def page(places: slice, edges: csr_array) -> Page:
            return Page(places, edges, torch.from_numpy(1 + weight_sums(edges.T, weighted)).to(data.bank))

        pages = {part: [page(places, next(matrices)) for places in own] for part, own in data.holding.pages.items()}
        return cls(graph, keyword_features, data.bank, data.holding, pages, data.ranks, weighted)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # a copy of the view must still see the bank's updates

    @property
    def owned(self) -> list[Page]:
        """Over all ranks, these hold each document once."""
        return [page for pages in self.pages.values() for page in pages] if self.holding.owns else []

    def keyword_degrees(self) -> np.ndarray:
        heard = sum((weight_sums(page.edges, self.weighted) for page in self.owned), np.zeros(len(self.graph.keywords)))
        return 1 + weight_sums(self.graph.from_keywords, self.weighted) + self.ranks.all_reduce_array(heard)

    def exact_pass(
        self, layer: Layer, keywords: Tensor, degrees: Tensor, project: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The layer's output for every keyword, from all of its edges on all ranks, in two all-reduces."""
        sent = layer.send(keywords, degrees)
        softmax = _Softmax(layer.ask(keywords), sent[0].size(2), self.weighted, layer.implementation)
        if self.ranks.rank == 0:  # these edges are every rank's, and count once
            softmax.add(self.graph.from_keywords + eye_array(len(keywords), dtype=np.float32, format="csr"), *sent)
        for page in self.owned:
            softmax.add(page.edges, *layer.send(project(self.bank[page.places]), page.degrees))
        return layer.receive(softmax.finish(self.ranks), degrees)

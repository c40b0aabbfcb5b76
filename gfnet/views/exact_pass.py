"""A graph layer's output for every keyword, from all of its edges on all ranks."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gfnet.data.ragged import owners
from gfnet.distributed import Ranks
from gfnet.hardware.transfer import to_device
from gfnet.views.gat import GraphLayer, Messages
from gfnet_kernels import Graph
from gfnet_kernels.gat.op import attention_parts
from gfnet_kernels.planning import plan_graph

NO_MAXIMUM = -1e30


class _RunningSoftmax:
    """A softmax-weighted mean for each keyword, over edges that arrive in pieces."""

    def __init__(self, layer: GraphLayer, keywords: Tensor, weighted: bool) -> None:
        self.implementation = layer.implementation
        self.weighted = weighted
        self.queries = layer.query(keywords)
        self.maxima = torch.full_like(self.queries, NO_MAXIMUM)
        width = keywords.size(1) // layer.heads
        self.sums = keywords.new_zeros(*self.queries.shape, width + 1)  # the last is that of the weights

    def add(self, edges: csr_array, messages: Messages) -> None:
        """Takes in the edges [keywords, sources] of some sources."""
        degrees = np.diff(edges.indptr)
        targets = np.flatnonzero(degrees)
        ends = owners(degrees[targets])
        plan = plan_graph(edges.indices, ends, edges.shape[1], len(targets), chunked=True, backward=False)
        bias = np.log(edges.data, dtype=np.float32) if self.weighted else None
        receivers, plan, log_weights = to_device((targets, plan, bias), self.sums.device)

        means, maxima, totals = attention_parts(
            *messages, self.queries[receivers], Graph.from_plan(plan), log_weights, implementation=self.implementation
        )
        self._raise_maxima(self.maxima.index_put((receivers,), torch.maximum(self.maxima[receivers], maxima)))
        weights = (totals * (maxima - self.maxima[receivers]).exp())[..., None]
        self.sums.index_add_(0, receivers, torch.cat([means * weights, weights], dim=2))

    def means(self, ranks: Ranks) -> Tensor:
        """[keywords, heads, width], over the edges of all ranks."""
        ranks.barrier()
        self._raise_maxima(ranks.all_reduce_max(self.maxima.clone()))
        ranks.all_reduce(self.sums)
        return self.sums[..., :-1] / self.sums[..., -1:]

    def _raise_maxima(self, maxima: Tensor) -> None:
        self.sums *= (self.maxima - maxima).exp()[..., None]
        self.maxima = maxima


def exact_pass(
    layer: GraphLayer,
    keywords: Tensor,
    degrees: Tensor,
    pieces: Iterable[tuple[csr_array, Messages]],
    weighted: bool,
    ranks: Ranks,
) -> Tensor:
    """The layer's output [keywords, heads, width], in two all-reduces. All ranks call this together.

    Args:
        layer: the one to run.
        keywords: all of them, projected.
        degrees: theirs.
        pieces: this rank's edges [keywords, sources], with those sources' messages. No edge is on two ranks.
        weighted: whether an edge's weight counts.
        ranks: of the run.
    """
    softmax = _RunningSoftmax(layer, keywords, weighted)
    for edges, messages in pieces:
        softmax.add(edges, messages)
    return layer.update(softmax.means(ranks), degrees)

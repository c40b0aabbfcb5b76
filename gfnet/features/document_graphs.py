"""One small weighted graph for each document, and a batch of them as one graph."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gfnet.data.ragged import Ragged, offsets_of, owners
from gfnet.data.store import Store
from gfnet.features.base import Array
from gfnet_kernels.planning import GraphPlan, plan_graph


class GraphBatch(NamedTuple):
    """The graphs of some documents, side by side."""

    plan: GraphPlan
    log_weights: Array  # [edges]
    root_degrees: Array  # [nodes, 1] the root of the summed weights of a node's edges, or 1 if it has none
    document_of: Array  # [nodes]
    sizes: Array  # [documents, 1] nodes in each document, and at least 1


class DocumentGraphs(NamedTuple):
    """A graph for each document. Each field has a row for each document, and nodes are numbered within it."""

    nodes: Ragged  # int32 [nodes, columns]: whatever a view needs to know of each node
    edges: Ragged  # int32 [edges, 2]: source and target
    weights: Ragged  # float32 [edges]

    @classmethod
    def of(cls, nodes: Ragged, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> "DocumentGraphs":
        """Cuts one graph up by document.

        Args:
            nodes: each document's nodes.
            sources: [edges], with the nodes numbered over all documents.
            targets: [edges], likewise. An edge stays within a document.
            weights: [edges], all positive.
        """
        document = owners(nodes.lengths)[targets]
        order = np.argsort(document, kind="stable")
        edges = np.stack([sources, targets], axis=1) - nodes.offsets[document, None]
        offsets = offsets_of(np.bincount(document, minlength=len(nodes)))
        return cls(
            nodes, Ragged(edges[order].astype(np.int32), offsets), Ragged(weights[order].astype(np.float32), offsets)
        )

    @classmethod
    def stored(cls, pieces: Iterable["DocumentGraphs"], store: Store) -> "DocumentGraphs":
        """The pieces of all ranks, one after the other, in the store's mapped files. All ranks call this together."""
        columns = (
            (nodes.values, nodes.lengths, edges.values, edges.lengths, weights.values)
            for nodes, edges, weights in pieces
        )
        nodes, node_counts, edges, edge_counts, weights = store.join(columns)
        edge_rows = store.ragged(edges, edge_counts)
        return cls(store.ragged(nodes, node_counts), edge_rows, Ragged(weights, edge_rows.offsets))

    def take(self, rows: np.ndarray) -> "DocumentGraphs":
        """The graphs of those documents."""
        return DocumentGraphs(*(field.take(rows) for field in self))

    def batch(self, backward: bool) -> GraphBatch:
        """Joins the graphs, and plans the kernels' work, also for the `backward` pass if there will be one."""
        first_nodes = np.repeat(self.nodes.offsets[:-1].astype(np.int32), self.edges.lengths)
        sources = self.edges.values[:, 0] + first_nodes
        targets = self.edges.values[:, 1] + first_nodes
        count = len(self.nodes.values)
        degrees = np.bincount(targets, self.weights.values, minlength=count)
        sizes = self.nodes.lengths
        return GraphBatch(
            plan=plan_graph(sources, targets, count, count, chunked=True, backward=backward),
            log_weights=np.log(self.weights.values),
            root_degrees=np.sqrt(np.where(degrees > 0, degrees, 1), dtype=np.float32)[:, None],
            document_of=owners(sizes),
            sizes=np.maximum(sizes, 1).astype(np.float32)[:, None],
        )

    def __deepcopy__(self, memo: dict) -> "DocumentGraphs":
        return self  # they never change, and may be as large as the corpus

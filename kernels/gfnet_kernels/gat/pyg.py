"""`GATConv` where PyTorch Geometric is installed: a subclass of PyG's own, so that its containers and tools know it."""

from typing import Any

from torch import Tensor
from torch_geometric import EdgeIndex, nn

from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.gat import layer
from gfnet_kernels.gat.fused_layer import Features, FusedAttention, Size
from gfnet_kernels.graph import Graph

# The steps of PyG's message passing, which the fused operator does not take one by one.
STEPS = ("edge_update", "message", "aggregate", "update")
HOOKS = tuple(
    f"_{step}_forward_{kind}"
    for step in ("propagate", "edge_update", "message", "aggregate", "message_and_aggregate")
    for kind in ("pre_hooks", "hooks")
)


class GATConv(FusedAttention, nn.GATConv):
    __doc__ = layer.GATConv.__doc__

    # PyG replaces these in each class by versions that ignore edge masks, and puts back what the class had before.
    propagate = nn.MessagePassing.propagate
    edge_updater = nn.MessagePassing.edge_updater

    def __init__(self, *arguments: Any, implementation: Implementation | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.implementation = implementation
        self._last = None

    def forward(
        self,
        x: Features,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Size = None,
        return_attention_weights: bool | None = None,
        *,
        edge_bias: Tensor | None = None,
    ) -> Any:
        """As `FusedAttention.forward`. What needs each edge's message, such as an explainer, runs on PyG's own code."""
        if not self._needs_pyg(x, edge_index):
            if isinstance(edge_index, EdgeIndex):
                size = size or edge_index.sparse_size()
                edge_index = edge_index.as_tensor()
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights, edge_bias=edge_bias)

        if edge_bias is not None:
            raise NotImplementedError("edge_bias needs the fused operator, and this call has to run on PyG's own code")
        if isinstance(edge_index, Graph):
            size = size or (edge_index.num_sources, edge_index.num_targets)
            edge_index = edge_index.edge_index
        # PyG reads the next two comments, since it takes this class's source for that of its namesake.
        # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
        # propagate_type: (x: OptPairTensor, alpha: Tensor)
        return nn.GATConv.forward(self, x, edge_index, edge_attr, size, return_attention_weights)

    def _needs_pyg(self, x: Features, edges: Any) -> bool:
        return (
            bool(self.explain)
            or self.aggr not in ("add", "sum")
            or self.dropout == 1
            or any(getattr(self, hooks) for hooks in HOOKS)
            or any(getattr(type(self), step) is not getattr(nn.GATConv, step) for step in STEPS)
            or self._unsupported(x, edges) is not None
        )

"""Puts the fused kernels under an existing PyTorch Geometric model."""

from typing import Any, TypeVar

from torch import nn

from gfnet_kernels.dispatch import Implementation

Model = TypeVar("Model", bound=nn.Module)


def fuse_layers(model: Model, implementation: Implementation | None = None) -> Model:
    """Turns each of PyG's `GATConv` layers in the model into ours, in place, and returns the model.

    The layers keep their parameters, so an optimiser and a state dict go on working. Subclasses are left alone.

    Args:
        model: any module, or a single layer.
        implementation: overrides `choose_implementation`.
    """
    import torch_geometric

    from gfnet_kernels.gat.pyg import GATConv

    layer: Any
    for layer in model.modules():
        if type(layer) is torch_geometric.nn.GATConv:
            layer.__class__ = GATConv
            layer.implementation = implementation
            layer._last = None
    return model

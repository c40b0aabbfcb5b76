"""Fused graph attention and SwiGLU-GRU for PyTorch: Triton on CUDA, Numba on CPUs."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gfnet_kernels.dispatch import choose_implementation
    from gfnet_kernels.gat.layer import GATConv
    from gfnet_kernels.gat.op import graph_attention
    from gfnet_kernels.gat.swapping import fuse_layers
    from gfnet_kernels.graph import Graph
    from gfnet_kernels.swiglu_gru.layers import SwiGLUGRU, SwiGLUGRUCell
    from gfnet_kernels.swiglu_gru.op import Weights, swiglu_gru_cell, swiglu_gru_scan

__all__ = [
    "GATConv",
    "Graph",
    "SwiGLUGRU",
    "SwiGLUGRUCell",
    "Weights",
    "choose_implementation",
    "fuse_layers",
    "graph_attention",
    "swiglu_gru_cell",
    "swiglu_gru_scan",
]

_MODULES = {
    "GATConv": "gat.pyg" if find_spec("torch_geometric") else "gat.layer",
    "Graph": "graph",
    "SwiGLUGRU": "swiglu_gru.layers",
    "SwiGLUGRUCell": "swiglu_gru.layers",
    "Weights": "swiglu_gru.op",
    "choose_implementation": "dispatch",
    "fuse_layers": "gat.swapping",
    "graph_attention": "gat.op",
    "swiglu_gru_cell": "swiglu_gru.op",
    "swiglu_gru_scan": "swiglu_gru.op",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `planning` and `compiling` can be imported without torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'gfnet_kernels' has no attribute {name!r}")
    value = getattr(import_module(f"gfnet_kernels.{_MODULES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

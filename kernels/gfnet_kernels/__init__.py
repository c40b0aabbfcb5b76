"""Fused graph attention and SwiGLU-GRU for PyTorch: Triton on CUDA, Numba on CPUs."""

from gfnet_kernels.dispatch import choose_implementation
from gfnet_kernels.gat.layer import GATConv
from gfnet_kernels.gat.op import graph_attention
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
    "graph_attention",
    "swiglu_gru_cell",
    "swiglu_gru_scan",
]

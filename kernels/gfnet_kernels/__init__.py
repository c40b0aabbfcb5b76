"""Fused graph operators for PyTorch: Triton on CUDA, Numba on CPUs."""

from gfnet_kernels.dispatch import choose_implementation
from gfnet_kernels.gat.op import graph_attention
from gfnet_kernels.graph import Graph

__all__ = ["Graph", "choose_implementation", "graph_attention"]

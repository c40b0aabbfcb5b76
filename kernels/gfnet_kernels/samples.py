"""A small random case for each layer, which `gfnet doctor`, the tuner and the compilation test run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from gfnet_kernels.gat.layer import GATConv
from gfnet_kernels.planning import CHUNK_EDGES
from gfnet_kernels.swiglu_gru.layers import SwiGLUGRU, SwiGLUGRUCell


class Sample(NamedTuple):
    """The arguments of `parity.shares_of_tolerance`."""

    layer: nn.Module
    inputs: list[Tensor]
    call: Callable[..., Tensor]


def heads_for(width: int) -> int:
    """Eight, unless only a single head makes one program that wide."""
    return 8 if width <= 512 else 1


def attention(width: int, device: torch.device, dtype: torch.dtype, **options: Any) -> Sample:
    """With dropout, a bias, and a hub in both directions. `width` is H·D."""
    edges = torch.randint(12, (2, 3 * CHUNK_EDGES), device=device)
    edges[0, : CHUNK_EDGES + 90] = 1
    edges[1, -CHUNK_EDGES - 90 :] = 2
    # Rounding the projection could tip a score over a LeakyReLU's kink, so 16 bits go without one.
    options = {"dropout": 0.1, "negative_slope": 0.2 if dtype == torch.float32 else 1.0} | options
    heads = heads_for(width)
    layer = GATConv(16, width // heads, heads, **options).to(device, dtype)
    layer.att_dst.requires_grad_(dtype == torch.float32)
    inputs = [torch.randn(12, 16), torch.randn(edges.size(1))]
    if layer.edge_dim is not None:
        inputs.append(torch.randn(edges.size(1), layer.edge_dim))
    return Sample(layer, inputs, lambda layer, x, bias, *features: layer(x, edges, *features, edge_bias=bias))


def cell(width: int, device: torch.device, dtype: torch.dtype, **options: Any) -> Sample:
    rows = 20 if options.get("implementation") == "triton" and device.type == "cpu" else 300  # the interpreter is slow
    layer = SwiGLUGRUCell(width, width, device=device, dtype=dtype, **options)
    return Sample(layer, list(torch.randn(2, rows, width)), lambda layer, x, h: layer(x, h))


def scan(width: int, device: torch.device, dtype: torch.dtype, **options: Any) -> Sample:
    def call(layer: nn.Module, x: Tensor) -> Tensor:
        return layer(pack_padded_sequence(x, torch.tensor([5, 3, 1])))[0].data

    layer = SwiGLUGRU(width, width, bidirectional=True, device=device, dtype=dtype, **options)
    return Sample(layer, [torch.randn(5, 3, width)], call)


# By the name of the forward kernel in the tuning table.
SAMPLES = {"attend": attention, "gate": cell, "cell": cell, "scan": scan}

"""A post-norm BERT layer on a CUDA device, forward and backward, in 16-bit floats and without autograd.

Both passes depend on their arguments alone and never wait for the host, so a CUDA graph can hold them.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.transformer import cuda
from gfnet_kernels.transformer.cuda import Attended, Draws, Normalised


class LayerTensors(NamedTuple):
    """A layer's weights, or their gradients. Matrices are [outputs, inputs], as in `nn.Linear`."""

    qkv: Tensor
    qkv_bias: Tensor
    merge: Tensor  # mixes the heads' outputs
    merge_bias: Tensor
    first_norm: Tensor
    first_norm_bias: Tensor
    expand: Tensor
    expand_bias: Tensor
    contract: Tensor
    contract_bias: Tensor
    second_norm: Tensor
    second_norm_bias: Tensor


class LayerDraws(NamedTuple):
    """The layer's three dropouts. By default nothing is dropped."""

    attention: Draws = Draws()
    merge: Draws = Draws()
    contract: Draws = Draws()


class Activations(NamedTuple):
    """What the backward pass reads."""

    inputs: Tensor
    spans: Tensor
    draws: LayerDraws
    qkv: Tensor
    attended: Attended
    first: Normalised
    expanded: Tensor
    activated: Tensor
    second: Normalised

    @property
    def output(self) -> Tensor:
        return self.second.output


def forward(
    inputs: Tensor, spans: Tensor, weights: LayerTensors, draws: LayerDraws, heads: int, epsilon: float, *, save: bool
) -> Activations:
    """Runs the layer.

    Args:
        inputs: token states [tokens, width].
        spans: the sequences, as `cuda.attend` takes them.
        weights: in the dtype of the inputs, except for the norms, which are fp32.
        draws: decide the dropout masks.
        heads: of attention.
        epsilon: of the norms.
        save: whether `backward` will follow.
    """
    qkv = functional.linear(inputs, weights.qkv, weights.qkv_bias)
    attended = cuda.attend(qkv, spans, heads, draws.attention)
    merged = functional.linear(attended.output, weights.merge, weights.merge_bias)
    first = cuda.add_norm(merged, inputs, weights.first_norm, weights.first_norm_bias, epsilon, draws.merge, save=save)

    expanded = functional.linear(first.output, weights.expand, weights.expand_bias)
    activated = functional.gelu(expanded)
    contracted = functional.linear(activated, weights.contract, weights.contract_bias)
    second = cuda.add_norm(
        contracted, first.output, weights.second_norm, weights.second_norm_bias, epsilon, draws.contract, save=save
    )
    return Activations(inputs, spans, draws, qkv, attended, first, expanded, activated, second)


def backward(d_output: Tensor, saved: Activations, weights: LayerTensors, gradients: LayerTensors) -> Tensor:
    """Overwrites `gradients`, which are 16-bit, and returns the gradient [tokens, width] of the layer's inputs."""
    draws = saved.draws
    d_contracted, d_first, second_sums = cuda.add_norm_backward(
        d_output, weights.second_norm, draws.contract, saved.second
    )
    torch.mm(d_contracted.T, saved.activated, out=gradients.contract)
    d_expanded = d_contracted @ weights.contract
    d_expand_bias = cuda.gelu_backward_(d_expanded, saved.expanded)
    torch.mm(d_expanded.T, saved.first.output, out=gradients.expand)
    d_first.addmm_(d_expanded, weights.expand)

    d_merged, d_inputs, first_sums = cuda.add_norm_backward(d_first, weights.first_norm, draws.merge, saved.first)
    torch.mm(d_merged.T, saved.attended.output, out=gradients.merge)
    d_qkv = cuda.attend_backward(d_merged @ weights.merge, saved.qkv, saved.spans, draws.attention, saved.attended)
    torch.mm(d_qkv.T, saved.inputs, out=gradients.qkv)
    torch.sum(d_qkv, 0, out=gradients.qkv_bias)
    d_inputs.addmm_(d_qkv, weights.qkv)

    first_vectors = [gradients.merge_bias, gradients.first_norm, gradients.first_norm_bias]
    second_vectors = [gradients.contract_bias, gradients.second_norm, gradients.second_norm_bias]
    torch._foreach_copy_(
        [*first_vectors, *second_vectors, gradients.expand_bias], [*first_sums, *second_sums, d_expand_bias]
    )
    return d_inputs

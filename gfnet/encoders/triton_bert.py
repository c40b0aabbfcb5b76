"""The layers of a BERT or RoBERTa on a CUDA device, run by our kernels on 16-bit copies of transformers' weights."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._utils import _unflatten_dense_tensors

from gfnet_kernels.transformer import cuda_layer
from gfnet_kernels.transformer.cuda import BLOCK, Draws
from gfnet_kernels.transformer.cuda_layer import Activations, LayerDraws, LayerTensors

# A layer's parameters in the order of `LayerTensors`, where the query's, the key's and the value's are joined.
PARAMETERS = (
    *(f"attention.self.{name}.{kind}" for kind in ("weight", "bias") for name in ("query", "key", "value")),
    *(
        f"{module}.{kind}"
        for module in (
            "attention.output.dense",
            "attention.output.LayerNorm",
            "intermediate.dense",
            "output.dense",
            "output.LayerNorm",
        )
        for kind in ("weight", "bias")
    ),
)


class Inputs(NamedTuple):
    """What the layers read. Rows past the last token are zeros, up to a multiple of the kernels' block."""

    states: Tensor  # 16-bit [rows, width], from the embeddings
    spans: Tensor  # int32 [rows, 2], as in `PackedRow`
    draws: Tensor | None  # int32 [layers, draws a layer], if there is dropout

    def fill(self, states: Tensor, spans: Tensor) -> "Inputs":
        """Overwrites these buffers with a row's tokens, and with fresh draws from torch's generator."""
        fill_rows(self.states, states)
        fill_rows(self.spans, spans)
        if self.draws is not None:
            self.draws.random_()
        return self


def fill_rows(buffer: Tensor, rows: Tensor) -> Tensor:
    """Copies the rows to the start of the buffer, and zeroes the rest of it."""
    buffer[: len(rows)].copy_(rows)
    buffer[len(rows) :].zero_()
    return buffer


def _parameters_of(layers: Iterable[nn.Module]) -> list[Tensor]:
    return [layer.get_parameter(name) for layer in layers for name in PARAMETERS]


def _cut_into_layers(flat: Tensor, width: int, inner: int) -> list[LayerTensors]:
    """Views of a buffer that holds the `PARAMETERS` of each layer end to end."""
    vector = (width,)
    shapes = [(3 * width, width), (3 * width,), (width, width), vector, vector, vector]
    shapes += [(inner, width), (inner,), (width, inner), vector, vector, vector]
    sizes = [torch.Size(shape).numel() for shape in shapes]
    return [
        LayerTensors(*(piece.view(shape) for piece, shape in zip(layer.split(sizes), shapes, strict=True)))
        for layer in flat.view(-1, sum(sizes))
    ]


class TritonBert:
    """Frozen layers are copied once, here. Tuned layers are copied by each `forward`, since a step changes them.

    Args:
        model: transformers' BERT or RoBERTa, with fp32 weights on a CUDA device.
        dtype: bf16 or fp16.
        frozen: how many of the lowest layers get no backward pass.
    """

    def __init__(self, model: Any, dtype: torch.dtype, frozen: int) -> None:
        self.config = model.config
        self.frozen = frozen
        layers = list(model.encoder.layer)
        parameters = _parameters_of(layers)
        self.tuned = parameters[frozen * len(PARAMETERS) :]
        sizes = (self.config.hidden_size, self.config.intermediate_size)

        flat = parameters[0].new_empty(sum(map(torch.numel, parameters)), dtype=dtype)
        copies = _unflatten_dense_tensors(flat, parameters)
        with torch.no_grad():
            torch._foreach_copy_(copies, parameters)
        self._tuned_copies = copies[frozen * len(PARAMETERS) :]
        self._weights = list(map(_with_exact_norms, _cut_into_layers(flat, *sizes), layers))

        self.flat_gradients = flat.new_empty(sum(map(torch.numel, self.tuned)))
        self._gradients = _cut_into_layers(self.flat_gradients, *sizes)

    def new_inputs(self, tokens: int, *, dropout: bool) -> Inputs:
        """Buffers for at least that many tokens, which hold no sequence until they are filled."""
        rows = -(-tokens // BLOCK) * BLOCK
        states = self.flat_gradients.new_empty(rows, self.config.hidden_size)
        spans = states.new_zeros(rows, 2, dtype=torch.int32)
        if not dropout:
            return Inputs(states, spans, None)
        return Inputs(states, spans, spans.new_empty(len(self._weights), sum(self._draw_counts(rows))))

    def forward(self, inputs: Inputs) -> tuple[Tensor, list[Activations]]:
        """The top layer's states [rows, width], and the tuned layers' activations. Call it without autograd."""
        if self.tuned:
            torch._foreach_copy_(self._tuned_copies, self.tuned)
        heads = self.config.num_attention_heads
        states = inputs.states
        saved = []
        for number, weights in enumerate(self._weights):
            is_tuned = number >= self.frozen
            draws = self._layer_draws(inputs, number)
            activations = cuda_layer.forward(
                states, inputs.spans, weights, draws, heads, self.config.layer_norm_eps, save=is_tuned
            )
            states = activations.output
            if is_tuned:
                saved.append(activations)
        return states, saved

    def backward(self, upstream: Tensor, saved: list[Activations]) -> Tensor:
        """Overwrites `flat_gradients`, empties `saved`, and returns the gradient of the lowest tuned layer's inputs."""
        for weights, gradients in zip(reversed(self._weights), reversed(self._gradients), strict=False):
            upstream = cuda_layer.backward(upstream, saved.pop(), weights, gradients)
        return upstream

    def parameter_gradients(self) -> Sequence[Tensor]:
        """An fp32 copy of the last backward pass's gradient for each of `tuned`."""
        return _unflatten_dense_tensors(self.flat_gradients.float(), self.tuned)

    def _draw_counts(self, rows: int) -> list[int]:
        """For the rows and for the columns of each of a layer's three masks."""
        attention = self.config.num_attention_heads * rows
        return [attention, attention, rows, self.config.hidden_size, rows, self.config.hidden_size]

    def _layer_draws(self, inputs: Inputs, number: int) -> LayerDraws:
        if inputs.draws is None:
            return LayerDraws()
        pieces = inputs.draws[number].split(self._draw_counts(len(inputs.states)))
        return LayerDraws(
            attention=Draws(pieces[0], pieces[1], self.config.attention_probs_dropout_prob),
            merge=Draws(pieces[2], pieces[3], self.config.hidden_dropout_prob),
            contract=Draws(pieces[4], pieces[5], self.config.hidden_dropout_prob),
        )


def _with_exact_norms(weights: LayerTensors, layer: Any) -> LayerTensors:
    """The norms read transformers' own fp32 parameters, as under autocast."""
    first = layer.attention.output.LayerNorm
    second = layer.output.LayerNorm
    return weights._replace(
        first_norm=first.weight.detach(),
        first_norm_bias=first.bias.detach(),
        second_norm=second.weight.detach(),
        second_norm_bias=second.bias.detach(),
    )

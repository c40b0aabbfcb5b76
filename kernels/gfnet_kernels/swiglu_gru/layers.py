"""Modules with the arguments and state dicts of `torch.nn.GRUCell` and `torch.nn.GRU`."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.swiglu_gru.op import Weights, swiglu_gru_cell, swiglu_gru_scan
from gfnet_kernels.swiglu_gru.problem import Candidate, count_gates


class _Recurrent(nn.Module):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, candidate: Candidate, implementation: Implementation | None
    ) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ValueError(f"input_size and hidden_size must be positive, not {input_size} and {hidden_size}")
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias
        self.candidate: Candidate = candidate
        self.implementation = implementation

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, candidate={self.candidate!r}"

    def _add_weights(
        self, suffix: str, inputs: int, device: torch.device | str | None, dtype: torch.dtype | None
    ) -> None:
        products = count_gates(self.candidate) * self.hidden_size
        for name, columns in (("weight_ih", inputs), ("weight_hh", self.hidden_size)):
            weight = nn.Parameter(torch.empty(products, columns, device=device, dtype=dtype))
            self.register_parameter(name + suffix, weight)
        for name in ("bias_ih", "bias_hh"):
            bias = nn.Parameter(torch.empty(products, device=device, dtype=dtype)) if self.bias else None
            self.register_parameter(name + suffix, bias)

    def _weights(self, suffix: str) -> Weights:
        return Weights(*[getattr(self, name + suffix) for name in Weights._fields])


class SwiGLUGRUCell(_Recurrent):
    """One step of a GRU whose candidate is a SwiGLU. `swiglu_gru_cell` gives the equations.

    Args:
        input_size: the width of the input.
        hidden_size: the width of the state.
        bias: whether the products have biases.
        device: where the weights are made.
        dtype: their type.
        candidate: `swiglu`, `swiglu-unbounded`, or `tanh`, with which it equals `torch.nn.GRUCell`.
        implementation: overrides `choose_implementation`.

    Example:
        >>> SwiGLUGRUCell(16, 32)(torch.randn(5, 16), torch.zeros(5, 32)).shape
        torch.Size([5, 32])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        candidate: Candidate = "swiglu",
        implementation: Implementation | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, candidate, implementation)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        """[rows, input_size] and [rows, hidden_size], or both without the rows. No state means zeros."""
        if hx is None:
            hx = input.new_zeros(*input.shape[:-1], self.hidden_size)
        weights = self._weights("")
        if input.dim() == 1:
            return swiglu_gru_cell(input[None], hx[None], weights, self.candidate, self.implementation)[0]
        return swiglu_gru_cell(input, hx, weights, self.candidate, self.implementation)


class SwiGLUGRU(_Recurrent):
    """`SwiGLUGRUCell` along sequences, which may be padded or packed.

    Args:
        input_size: the width of the input.
        hidden_size: the width of the state in each direction.
        num_layers: how many layers to stack.
        bias: whether the products have biases.
        batch_first: whether padded sequences are [sequences, steps, width], and not [steps, sequences, width].
        dropout: the chance of dropping a feature between two layers.
        bidirectional: whether to read each sequence backwards too.
        device: where the weights are made.
        dtype: their type.
        candidate: `swiglu`, `swiglu-unbounded`, or `tanh`, with which it equals `torch.nn.GRU`.
        implementation: overrides `choose_implementation`.

    Example:
        >>> states, final = SwiGLUGRU(16, 32, bidirectional=True)(torch.randn(7, 5, 16))
        >>> states.shape, final.shape
        (torch.Size([7, 5, 64]), torch.Size([2, 5, 32]))
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        candidate: Candidate = "swiglu",
        implementation: Implementation | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, candidate, implementation)
        if num_layers < 1 or not 0 <= dropout <= 1:
            raise ValueError(f"num_layers must be positive and dropout in [0, 1], not {num_layers} and {dropout}")
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self._directions = ["", "_reverse"] if bidirectional else [""]
        for layer in range(num_layers):
            for direction in self._directions:
                inputs = hidden_size * len(self._directions) if layer > 0 else input_size
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        """Runs every layer along the sequences.

        Args:
            input: packed sequences, padded ones (see `batch_first`), or a single one as [steps, input_size].
            hx: the first states, [layers · directions, sequences, hidden_size]. None means zeros.

        Returns:
            The last layer's states, laid out as the input is, and the final states in the shape of `hx`.
        """
        if isinstance(input, PackedSequence):
            return self._packed(input, hx)
        if input.dim() == 2:
            states, final = self._padded(input[:, None], None if hx is None else hx[:, None])
            return states[:, 0], final[:, 0]
        if input.dim() != 3:
            raise ValueError(f"the input must have 2 or 3 dimensions, not shape {list(input.shape)}")
        if self.batch_first:
            states, final = self._padded(input.transpose(0, 1), hx)
            return states.transpose(0, 1), final
        return self._padded(input, hx)

    def _packed(self, input: PackedSequence, start: Tensor | None) -> tuple[PackedSequence, Tensor]:
        data, batch_sizes, order, restore = input
        sequences = cast(int, batch_sizes[0].item()) if order is None else order.size(0)
        states, final = self._layers(data, batch_sizes, sequences, start, order)
        if restore is not None:
            final = final.index_select(1, restore)
        return PackedSequence(states, batch_sizes, order, restore), final

    def _padded(self, x: Tensor, start: Tensor | None) -> tuple[Tensor, Tensor]:
        steps, sequences, _ = x.shape
        batch_sizes = torch.full((steps,), sequences, device="cpu")
        states, final = self._layers(x.flatten(0, 1), batch_sizes, sequences, start)
        return states.unflatten(0, (steps, sequences)), final

    def _layers(
        self, x: Tensor, batch_sizes: Tensor, sequences: int, start: Tensor | None, order: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        shape = self.num_layers * len(self._directions), sequences, self.hidden_size
        if start is None:
            start = x.new_zeros(shape)
        elif start.shape != shape:
            raise ValueError(f"the state must have shape {list(shape)}, not {list(start.shape)}")
        elif order is not None:
            start = start.index_select(1, order)
        finals = []
        for layer, layer_start in enumerate(start.chunk(self.num_layers)):
            weights = [self._weights(f"_l{layer}{direction}") for direction in self._directions]
            if layer > 0:
                x = functional.dropout(x, self.dropout, self.training)
            x, final = swiglu_gru_scan(x, batch_sizes, layer_start, weights, self.candidate, self.implementation)
            finals.append(final)
        return x, torch.cat(finals)

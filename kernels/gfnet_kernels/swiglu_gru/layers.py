"""Modules with the arguments and state dicts of `torch.nn.GRUCell` and `torch.nn.GRU`."""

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
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.candidate: Candidate = candidate
        self.implementation = implementation

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, candidate={self.candidate!r}"

    def _add_weights(
        self, suffix: str, inputs: int, device: torch.device | str | None, dtype: torch.dtype | None
    ) -> None:
        for name, shape in zip(Weights._fields, ([inputs], [self.hidden_size], [], []), strict=True):
            tensor = torch.empty(count_gates(self.candidate) * self.hidden_size, *shape, device=device, dtype=dtype)
            self.register_parameter(name + suffix, nn.Parameter(tensor) if shape or self.bias else None)

    def _weights(self, suffix: str) -> Weights:
        return Weights(*(getattr(self, name + suffix) for name in Weights._fields))


class SwiGLUGRUCell(_Recurrent):
    """See `swiglu_gru_cell`. With `candidate="tanh"` it equals `torch.nn.GRUCell`."""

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
        x, h = (input[None], hx[None]) if input.dim() == 1 else (input, hx)
        state = swiglu_gru_cell(x, h, self._weights(""), self.candidate, self.implementation)
        return state[0] if input.dim() == 1 else state


class SwiGLUGRU(_Recurrent):
    """The cell along sequences. With `candidate="tanh"` it equals `torch.nn.GRU`."""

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
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, dropout
        self.bidirectional = bidirectional
        self._directions = ("", "_reverse")[: 1 + bidirectional]
        for layer in range(num_layers):
            for direction in self._directions:
                inputs = hidden_size * len(self._directions) if layer else input_size
                self._add_weights(f"_l{layer}{direction}", inputs, device, dtype)
        self.reset_parameters()

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None
    ) -> tuple[Tensor | PackedSequence, Tensor]:
        """The last layer's states, laid out as the input is, and the final state of each layer and direction."""
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, restore = input
            states, final = self._layers(data, batch_sizes, int(batch_sizes[0]), hx, order)
            return PackedSequence(states, batch_sizes, order, restore), final if restore is None else final[:, restore]
        if input.dim() not in (2, 3):
            raise ValueError(f"the input must have 2 or 3 dimensions, not shape {list(input.shape)}")

        batched = input.dim() == 3
        x = (input.transpose(0, 1) if self.batch_first else input) if batched else input[:, None]
        steps, sequences, _ = x.shape
        start = hx if batched or hx is None else hx[:, None]
        states, final = self._layers(x.flatten(0, 1), torch.full((steps,), sequences, device="cpu"), sequences, start)
        if not batched:
            return states, final[:, 0]
        states = states.unflatten(0, (steps, sequences))
        return states.transpose(0, 1) if self.batch_first else states, final

    def _layers(
        self, x: Tensor, batch_sizes: Tensor, sequences: int, start: Tensor | None, order: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        shape = self.num_layers * len(self._directions), sequences, self.hidden_size
        if start is None:
            start = x.new_zeros(shape)
        elif start.shape != shape:
            raise ValueError(f"the state must have shape {list(shape)}, not {list(start.shape)}")
        elif order is not None:
            start = start[:, order]
        finals = []
        for layer, own in enumerate(start.chunk(self.num_layers)):
            weights = [self._weights(f"_l{layer}{direction}") for direction in self._directions]
            x = functional.dropout(x, self.dropout, self.training and layer > 0)
            x, final = swiglu_gru_scan(x, batch_sizes, own, weights, self.candidate, self.implementation)
            finals.append(final)
        return x, torch.cat(finals)

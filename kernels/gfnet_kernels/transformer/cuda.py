"""Launches the Triton kernels of a BERT layer. Tensors are contiguous, with a multiple of `BLOCK` tokens."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from gfnet_kernels import launching
from gfnet_kernels.transformer import triton_attention, triton_rows

BLOCK = 64  # tokens in a tile of attention; every other kernel's share of the tokens divides it
# Block sizes are fixed, which keeps results the same from run to run.
SETTINGS: dict[str, dict[str, int]] = {
    "attention_forward": {"num_warps": 4, "num_stages": 2},
    "attention_backward_queries": {"num_warps": 4, "num_stages": 2},
    "attention_backward_keys": {"num_warps": 4, "num_stages": 2},
    "add_norm_forward": {"ROWS": 4, "num_warps": 4},
    "add_norm_backward": {"ROWS": 2, "STEPS": 8, "num_warps": 4},
    "gelu_backward": {"ROWS": 8, "STEPS": 4, "COLUMNS": 256, "num_warps": 4},
}


class Draws(NamedTuple):
    """The random int32 numbers that decide one dropout mask. Without them nothing is dropped."""

    rows: Tensor | None = None
    columns: Tensor | None = None
    probability: float = 0.0

    @property
    def constants(self) -> dict[str, Any]:
        return {"THRESHOLD": int(self.probability * 2**32) - 2**31, "GAIN": 1 / (1 - self.probability)}


class Attended(NamedTuple):
    output: Tensor  # [tokens, width]
    logsumexp: Tensor  # fp32 [heads, tokens]


class Normalised(NamedTuple):
    output: Tensor  # [tokens, width]
    standardised: Tensor | None  # [tokens, width], before the norm's weight and bias
    inverse_deviations: Tensor | None  # fp32 [tokens]


def _launch(kernel: Any, grid: tuple[int, ...], *tensors: Tensor | None, **constants: Any) -> None:
    launching.launch(kernel, grid, *tensors, **constants, **SETTINGS[kernel.__name__])


def _launch_attention(kernel: Any, qkv: Tensor, spans: Tensor, heads: int, draws: Draws, *tensors: Tensor) -> None:
    if len(qkv) % BLOCK:
        raise ValueError(f"the number of tokens must be a multiple of {BLOCK}, not {len(qkv)}")
    width = qkv.size(1) // 3
    head_width = width // heads
    constants = {"SCALE": head_width**-0.5, "W": width, "D": head_width, "BLOCK": BLOCK, **draws.constants}
    _launch(kernel, (len(qkv) // BLOCK, heads), qkv, spans, draws.rows, draws.columns, *tensors, **constants)


def attend(qkv: Tensor, spans: Tensor, heads: int, draws: Draws) -> Attended:
    """Softmax attention within each sequence.

    Args:
        qkv: [tokens, 3 × width], each token's queries, keys and values.
        spans: int32 [tokens, 2], the first token and the length of each token's sequence. Padding, which may only end
            the row, has zeros here and gives zeros.
        heads: how many heads share the width.
        draws: [heads, tokens] for the queries, and the same for the keys.
    """
    output = qkv.new_empty(len(qkv), qkv.size(1) // 3)
    logsumexp = qkv.new_empty(heads, len(qkv), dtype=torch.float32)
    _launch_attention(triton_attention.attention_forward, qkv, spans, heads, draws, output, logsumexp)
    return Attended(output, logsumexp)


def attend_backward(d_output: Tensor, qkv: Tensor, spans: Tensor, draws: Draws, attended: Attended) -> Tensor:
    """The gradient of `qkv`, from the arguments and the result of `attend`."""
    d_qkv = torch.empty_like(qkv)
    deltas = torch.empty_like(attended.logsumexp)
    problem = (qkv, spans, len(attended.logsumexp), draws)
    _launch_attention(triton_attention.attention_backward_queries, *problem, *attended, d_output, deltas, d_qkv)
    _launch_attention(triton_attention.attention_backward_keys, *problem, attended.logsumexp, d_output, deltas, d_qkv)
    return d_qkv


def _programs(kernel: Any, tokens: int) -> int:
    settings = SETTINGS[kernel.__name__]
    return tokens // (settings["ROWS"] * settings.get("STEPS", 1))


def add_norm(
    branch: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float, draws: Draws, *, save: bool
) -> Normalised:
    """LayerNorm(residual + dropout(branch)).

    Args:
        branch: [tokens, width].
        residual: [tokens, width].
        weight: the norm's, fp32 [width].
        bias: the norm's, fp32 [width].
        epsilon: is added to the variance.
        draws: [tokens] and [width].
        save: whether to keep what `add_norm_backward` needs.
    """
    tokens, width = branch.shape
    result = Normalised(torch.empty_like(branch), None, None)
    if save:
        result = Normalised(result.output, torch.empty_like(branch), branch.new_empty(tokens, dtype=torch.float32))
    kernel = triton_rows.add_norm_forward
    tensors = (branch, residual, weight, bias, draws.rows, draws.columns, *result)
    constants = {"EPSILON": epsilon, "W": width, "COLUMNS": triton.next_power_of_2(width), **draws.constants}
    _launch(kernel, (_programs(kernel, tokens),), *tensors, **constants)
    return result


def add_norm_backward(
    d_output: Tensor, weight: Tensor, draws: Draws, normalised: Normalised
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of the branch, of the residual, and in fp32 [3, width] of the branch's bias and of the norm."""
    tokens, width = d_output.shape
    kernel = triton_rows.add_norm_backward
    d_branch = torch.empty_like(d_output)
    d_residual = torch.empty_like(d_output)
    sums = d_output.new_empty(_programs(kernel, tokens), 3, width, dtype=torch.float32)
    read = (d_output, normalised.standardised, normalised.inverse_deviations, weight, draws.rows, draws.columns)
    constants = {"W": width, "COLUMNS": triton.next_power_of_2(width), **draws.constants}
    _launch(kernel, (len(sums),), *read, d_branch, d_residual, sums, **constants)
    return d_branch, d_residual, sums.sum(0)


def gelu_backward_(gradient: Tensor, inputs: Tensor) -> Tensor:
    """Turns the gradient [tokens, width] of GELU's output into that of its inputs, and returns its fp32 column sums."""
    tokens, width = inputs.shape
    kernel = triton_rows.gelu_backward
    sums = inputs.new_empty(_programs(kernel, tokens), width, dtype=torch.float32)
    grid = (len(sums), triton.cdiv(width, SETTINGS[kernel.__name__]["COLUMNS"]))
    _launch(kernel, grid, gradient, inputs, sums, W=width)
    return sums.sum(0)

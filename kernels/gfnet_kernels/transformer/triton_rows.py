"""The Triton kernels between a layer's matrix products. `cuda.py` launches them.

They read and write contiguous [tokens, W] and compute in fp32. A program takes `STEPS` tiles of `ROWS` tokens, which
divide the number of tokens. Backward programs also write their tokens' share of the gradients of biases and norms.
"""

import triton
import triton.language as tl

from gfnet_kernels.transformer.triton_dropout import drop

SQRT_HALF = tl.constexpr(0.7071067811865476)
NORMAL_PEAK = tl.constexpr(0.3989422804014327)  # 1 / sqrt(2π)


@triton.jit
def add_norm_forward(
    branch: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    token_draws: tl.tensor,
    feature_draws: tl.tensor,
    output: tl.tensor,
    standardised: tl.tensor,
    inverse_deviations: tl.tensor,
    THRESHOLD: tl.constexpr,
    GAIN: tl.constexpr,
    EPSILON: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """LayerNorm(residual + dropout(branch)). The last two tensors are for the backward pass, and may be None."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, COLUMNS)
    inside = columns < W
    cells = rows[:, None] * W + columns[None, :]

    x = tl.load(branch + cells, inside[None, :], 0.0).to(tl.float32)
    if token_draws is not None:
        x = drop(x * GAIN, tl.load(token_draws + rows), tl.load(feature_draws + columns, inside, 0), THRESHOLD)
    x += tl.load(residual + cells, inside[None, :], 0.0).to(tl.float32)

    x = tl.where(inside[None, :], x - tl.sum(x, 1)[:, None] / W, 0.0)
    inverse_deviation = tl.rsqrt(tl.sum(x * x, 1) / W + EPSILON)
    x *= inverse_deviation[:, None]
    y = x * tl.load(weight + columns, inside, 0.0)[None, :] + tl.load(bias + columns, inside, 0.0)[None, :]
    tl.store(output + cells, y, inside[None, :])
    if standardised is not None:
        tl.store(standardised + cells, x, inside[None, :])
        tl.store(inverse_deviations + rows, inverse_deviation)


@triton.jit
def add_norm_backward(
    d_output: tl.tensor,
    standardised: tl.tensor,
    inverse_deviations: tl.tensor,
    weight: tl.tensor,
    token_draws: tl.tensor,
    feature_draws: tl.tensor,
    d_branch: tl.tensor,
    d_residual: tl.tensor,
    sums: tl.tensor,
    THRESHOLD: tl.constexpr,
    GAIN: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """`sums` is [programs, 3, W]: the gradients of the branch's bias, the norm's weight and the norm's bias."""
    program = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, COLUMNS)
    inside = columns < W
    scale = tl.load(weight + columns, inside, 0.0)
    if token_draws is not None:
        column_draws = tl.load(feature_draws + columns, inside, 0)

    d_branch_bias = tl.zeros([ROWS, COLUMNS], tl.float32)
    d_weight = tl.zeros([ROWS, COLUMNS], tl.float32)
    d_bias = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(STEPS):
        rows = (program * STEPS + step) * ROWS + tl.arange(0, ROWS)
        cells = rows[:, None] * W + columns[None, :]
        upstream = tl.load(d_output + cells, inside[None, :], 0.0).to(tl.float32)
        x = tl.load(standardised + cells, inside[None, :], 0.0).to(tl.float32)
        inverse_deviation = tl.load(inverse_deviations + rows)
        d_weight += upstream * x
        d_bias += upstream

        d_x = upstream * scale[None, :]
        d_x -= (tl.sum(d_x, 1)[:, None] + x * tl.sum(d_x * x, 1)[:, None]) / W
        d_x *= inverse_deviation[:, None]
        tl.store(d_residual + cells, d_x, inside[None, :])
        if token_draws is not None:
            d_x = drop(d_x * GAIN, tl.load(token_draws + rows), column_draws, THRESHOLD)
        tl.store(d_branch + cells, d_x, inside[None, :])
        d_branch_bias += d_x

    shares = sums + program * 3 * W + columns
    tl.store(shares, tl.sum(d_branch_bias, 0), inside)
    tl.store(shares + W, tl.sum(d_weight, 0), inside)
    tl.store(shares + 2 * W, tl.sum(d_bias, 0), inside)


@triton.jit
def gelu_backward(
    gradient: tl.tensor,
    inputs: tl.tensor,
    sums: tl.tensor,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """Turns the output's gradient into the input's, in place. `sums` is [programs, W], the gradient of a bias."""
    program = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < W

    d_bias = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(STEPS):
        rows = (program * STEPS + step) * ROWS + tl.arange(0, ROWS)
        cells = rows[:, None] * W + columns[None, :]
        x = tl.load(inputs + cells, inside[None, :], 0.0).to(tl.float32)
        upstream = tl.load(gradient + cells, inside[None, :], 0.0).to(tl.float32)
        d_x = upstream * (0.5 + 0.5 * tl.erf(x * SQRT_HALF) + x * NORMAL_PEAK * tl.exp(-0.5 * x * x))
        tl.store(gradient + cells, d_x, inside[None, :])
        d_bias += d_x
    tl.store(sums + program * W + columns, tl.sum(d_bias, 0), inside)

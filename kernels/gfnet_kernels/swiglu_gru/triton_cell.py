"""The cell in one Triton kernel each way: the gates are the epilogue of both tiled products.

The products never reach memory, so the backward pass computes them again.
"""

import triton
import triton.language as tl

from gfnet_kernels.swiglu_gru.triton_gates import multiply, next_state, read, read_gates, slopes, write_gates


@triton.jit
def _products(
    step: tl.tuple,
    row: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple:
    """a and b for a tile. The gates r and z read only their sum, so b takes it all, which saves registers."""
    x, h, weight_ih, weight_hh, bias_ih, bias_hh = step
    own, other = read_gates(bias_ih + column, column < W, W, GATES), read_gates(bias_hh + column, column < W, W, GATES)
    zero = tl.zeros([row.shape[0], column.shape[1]], tl.float32)
    a = multiply(x + row * X, live, weight_ih, column, (zero, zero, zero, zero), X, W, GATES, BLOCK_K)
    b = multiply(h + row * W, live, weight_hh, column, (a[0], a[1], zero, zero), W, W, GATES, BLOCK_K)
    from_x = own[0], own[1], a[2] + own[2], a[3] + own[3]
    return from_x, (b[0] + other[0], b[1] + other[1], b[2] + other[2], b[3] + other[3])


@triton.jit
def _place(rows: tl.tensor, W: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tuple:
    """Programs that share rows start together, so that those rows are read from memory once."""
    block, across = tl.program_id(0) // tl.cdiv(W, BLOCK_N), tl.program_id(0) % tl.cdiv(W, BLOCK_N)
    row = (block.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    return block.to(tl.int64), row, row < rows, (across * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]


@triton.jit(do_not_specialize=["rows"])
def cell(
    x: tl.tensor,
    h: tl.tensor,
    weight_ih: tl.tensor,
    weight_hh: tl.tensor,
    bias_ih: tl.tensor,
    bias_hh: tl.tensor,
    state: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    _, row, live, column = _place(rows, W, BLOCK_M, BLOCK_N)
    a, b = _products((x, h, weight_ih, weight_hh, bias_ih, bias_hh), row, live, column, X, W, GATES, BLOCK_K)
    own, mask = row * W + column, live & (column < W)
    tl.store(state + own, next_state(a, b, read(h + own, mask), GATES, BOUNDED), mask)


@triton.jit(do_not_specialize=["rows"])
def cell_backward(
    x: tl.tensor,
    h: tl.tensor,
    weight_ih: tl.tensor,
    weight_hh: tl.tensor,
    bias_ih: tl.tensor,
    bias_hh: tl.tensor,
    upstream: tl.tensor,
    d_a: tl.tensor,
    d_b: tl.tensor,
    d_h: tl.tensor,
    d_biases: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Writes the fields of `Slopes`, and to [row blocks, 2, G·W] the sums of d_a and d_b over the block."""
    block, row, live, column = _place(rows, W, BLOCK_M, BLOCK_N)
    a, b = _products((x, h, weight_ih, weight_hh, bias_ih, bias_hh), row, live, column, X, W, GATES, BLOCK_K)
    own, mask = row * W + column, live & (column < W)
    to_x, to_h, direct = slopes(a, b, read(h + own, mask), read(upstream + own, mask), GATES, BOUNDED)
    write_gates(d_a + row * (GATES * W) + column, mask, to_x, W, GATES)
    write_gates(d_b + row * (GATES * W) + column, mask, to_h, W, GATES)
    tl.store(d_h + own, direct, mask)
    sums = d_biases + block * (2 * GATES * W) + column
    for gate in tl.static_range(GATES):
        tl.store(sums + gate * W, tl.sum(to_x[gate], 0, keep_dims=True), column < W)
        tl.store(sums + (GATES + gate) * W, tl.sum(to_h[gate], 0, keep_dims=True), column < W)

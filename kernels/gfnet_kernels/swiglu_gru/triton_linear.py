"""The backward pass through both of the cell's products in Triton. It takes three launches where cuBLAS takes eight.

A row of `d_products` holds the gradients of the input's products for every gate, and then those of the
state's for p and q. For r and z the two are equal, and so are stored once.
"""

import triton
import triton.language as tl

from gfnet_kernels.swiglu_gru.triton_gates import dot, read

NARROWEST_DOT = tl.constexpr(16)


@triton.jit
def _gate_start(gate: tl.tensor, W: tl.constexpr, GATES: tl.constexpr, OF_STATE: tl.constexpr) -> tl.tensor:
    """The column of `d_products` at which a gate starts, for the state's product or the input's."""
    if OF_STATE:
        gate = tl.where(gate < 2, gate, gate + GATES - 2)
    return gate * W


@triton.jit
def _input_gradient(
    d_products: tl.tensor,
    weight: tl.tensor,
    result: tl.tensor,
    row: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OF_STATE: tl.constexpr,
) -> None:
    """A tile of the gradient of an input [rows, N]. The state's is added to what `result` holds."""
    blocks_a_gate: tl.constexpr = (W + BLOCK_K - 1) // BLOCK_K
    d_rows = d_products + row * ((2 * GATES - 2) * W)
    total = tl.zeros([row.shape[0], column.shape[1]], tl.float32)
    for block in range(GATES * blocks_a_gate):
        gate = block // blocks_a_gate
        k = block % blocks_a_gate * BLOCK_K + tl.arange(0, BLOCK_K)
        left = tl.load(d_rows + _gate_start(gate, W, GATES, OF_STATE) + k[None, :], live & (k < W)[None, :], 0.0)
        right = tl.load(weight + (gate * W + k)[:, None] * N + column, (k < W)[:, None] & (column < N), 0.0)
        total = dot(left, right, total)
    if OF_STATE:
        total += read(result + row * N + column, live & (column < N))
    tl.store(result + row * N + column, total, live & (column < N))


@triton.jit(do_not_specialize=["rows"])
def input_gradients(
    d_products: tl.tensor,
    weight_ih: tl.tensor,
    weight_hh: tl.tensor,
    d_x: tl.tensor,
    d_h: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Writes a tile of `d_x`, or adds to one of `d_h`. Programs that share rows start together."""
    x_blocks = tl.cdiv(X, BLOCK_N)
    column_blocks = x_blocks + tl.cdiv(W, BLOCK_N)
    row = (tl.program_id(0) // column_blocks).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    block = tl.program_id(0) % column_blocks
    if block < x_blocks:
        column = block * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        _input_gradient(d_products, weight_ih, d_x, row, row < rows, column, X, W, GATES, BLOCK_K, False)
    else:
        column = (block - x_blocks) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        _input_gradient(d_products, weight_hh, d_h, row, row < rows, column, W, W, GATES, BLOCK_K, True)


@triton.jit
def _weight_gradient(
    d_products: tl.tensor,
    inputs: tl.tensor,
    result: tl.tensor,
    rows: tl.tensor,
    column_block: tl.tensor,
    N: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    OF_STATE: tl.constexpr,
) -> None:
    """Over this program's share of the rows, a tile of a weight's gradient [G·W, N], which its bias's follows."""
    gate = tl.program_id(0) // tl.cdiv(W, BLOCK_M)
    unit = tl.program_id(0) % tl.cdiv(W, BLOCK_M) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = column_block * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    d_columns = d_products + _gate_start(gate, W, GATES, OF_STATE) + unit
    # A product with ones sums the rows on the tensor cores, which keeps them out of the registers.
    ones = tl.full([BLOCK_K, NARROWEST_DOT], 1.0, tl.float32).to(inputs.dtype.element_ty)
    d_weight = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    d_bias = tl.zeros([BLOCK_M, NARROWEST_DOT], tl.float32)
    for block in range(tl.program_id(2), tl.cdiv(rows, BLOCK_K), tl.num_programs(2)):
        row = tl.cast(block, tl.int64) * BLOCK_K + tl.arange(0, BLOCK_K)
        left = tl.load(d_columns + row[None, :] * ((2 * GATES - 2) * W), (unit < W) & (row < rows)[None, :], 0.0)
        right = tl.load(inputs + row[:, None] * N + column, (row < rows)[:, None] & (column < N), 0.0)
        d_weight = dot(left, right, d_weight)
        d_bias = dot(left, ones, d_bias)

    product = gate * W + unit
    tl.store(result + product * N + column, d_weight, (unit < W) & (column < N))
    if column_block == 0:
        copy = tl.arange(0, NARROWEST_DOT)[None, :]
        tl.store(result + GATES * W * N + product + copy, d_bias, (unit < W) & (copy == 0))


@triton.jit(do_not_specialize=["rows"])
def weight_gradients(
    d_products: tl.tensor,
    x: tl.tensor,
    h: tl.tensor,
    shares: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """The grid is [blocks of products, blocks of the columns of x and then of h, shares of the rows].

    A row of `shares` gets the gradients of weight_ih, bias_ih, weight_hh and bias_hh, end to end.
    """
    x_blocks = tl.cdiv(X, BLOCK_N)
    block = tl.program_id(1)
    share = shares + tl.program_id(2).to(tl.int64) * (GATES * W * (X + W + 2))
    if block < x_blocks:
        _weight_gradient(d_products, x, share, rows, block, X, W, GATES, BLOCK_M, BLOCK_N, BLOCK_K, False)
    else:
        of_state = share + GATES * W * (X + 1)
        _weight_gradient(d_products, h, of_state, rows, block - x_blocks, W, W, GATES, BLOCK_M, BLOCK_N, BLOCK_K, True)


@triton.jit
def _write_part(result: tl.tensor, total: tl.tensor, place: tl.tensor, START: tl.constexpr, SIZE: tl.constexpr) -> None:
    tl.store(result + (place - START), total, (place >= START) & (place < START + SIZE))


@triton.jit(do_not_specialize=["count"])
def add_shares(
    shares: tl.tensor,
    d_weight_ih: tl.tensor,
    d_weight_hh: tl.tensor,
    d_bias_ih: tl.tensor,
    d_bias_hh: tl.tensor,
    count: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Adds up the `count` rows that `weight_gradients` wrote, in a fixed order."""
    products: tl.constexpr = GATES * W
    size: tl.constexpr = products * (X + W + 2)
    place = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    totals = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for first in range(0, count, BLOCK_M):
        share = (first + tl.arange(0, BLOCK_M)[:, None]).to(tl.int64)
        totals += read(shares + share * size + place[None, :], (share < count) & (place < size)[None, :])
    total = tl.sum(totals, 0)
    _write_part(d_weight_ih, total, place, 0, products * X)
    _write_part(d_bias_ih, total, place, products * X, products)
    _write_part(d_weight_hh, total, place, products * (X + 1), products * W)
    _write_part(d_bias_hh, total, place, size - products, products)

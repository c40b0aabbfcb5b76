"""The cell in Triton, with the gates as the epilogue of both tiled products.

The products never reach memory, so the backward pass computes them again. A program takes a block of
the state's columns. With `RESIDENT` it keeps their weights on the chip, and goes through many blocks
of rows. Otherwise it takes one block of rows, and streams the weights.
"""

import triton
import triton.language as tl

from gfnet_kernels.swiglu_gru.triton_gates import dot, gate_gradients, multiply, next_state, read_gates, write_gates

RUN = tl.constexpr(8)  # a tensor core's result repeats its pattern of threads after this many columns


@triton.jit
def _interleaved_weights(
    weight: tl.tensor,
    first_column: tl.tensor,
    K: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """[BLOCK_K, 4·BLOCK_N]: a run of columns for r, then for z, p and q, then the next run for r, and so on.

    One wide product then serves all gates, and leaves the four of a column in the same thread.
    """
    k = tl.arange(0, BLOCK_K)[:, None]
    place = tl.arange(0, 4 * BLOCK_N)[None, :]
    gate = place // RUN % 4
    column = first_column + place // (4 * RUN) * RUN + place % RUN
    return tl.load(weight + (gate * W + column) * K + k, (gate < GATES) & (column < W) & (k < K), 0.0)


@triton.jit
def _interleaved_product(rows: tl.tensor, weights: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tuple:
    """The tiles of r, z, p and q in the product with `_interleaved_weights`."""
    product = dot(rows, weights, tl.zeros([BLOCK_M, 4 * BLOCK_N], tl.float32))
    runs = tl.reshape(product, [BLOCK_M, BLOCK_N // RUN, 2, 2, RUN])
    gates_last = tl.reshape(tl.permute(runs, (0, 1, 4, 2, 3)), [BLOCK_M, BLOCK_N, 2, 2])
    r_and_p, z_and_q = tl.split(gates_last)
    r, p = tl.split(r_and_p)
    z, q = tl.split(z_and_q)
    return r, z, p, q


@triton.jit
def _read_biases(step: tl.tuple, column: tl.tensor, W: tl.constexpr, GATES: tl.constexpr) -> tuple:
    """The input's biases, with the state's for r and z added, and then the state's for p and q."""
    _, _, _, _, bias_ih, bias_hh = step
    of_x = read_gates(bias_ih + column, column < W, W, GATES)
    of_h = read_gates(bias_hh + column, column < W, W, GATES)
    return of_x[0] + of_h[0], of_x[1] + of_h[1], of_x[2], of_x[3], of_h[2], of_h[3]


@triton.jit
def _read_tile(h: tl.tensor, results: tl.tuple, tile: tl.tensor, mask: tl.tensor, BACKWARD: tl.constexpr) -> tuple:
    """A tile of the state, and in the backward pass of the next state's gradient."""
    state = tl.load(h + tile, mask, 0.0)
    upstream = state
    if BACKWARD:
        upstream = tl.load(results[0] + tile, mask, 0.0)
    return state, upstream


@triton.jit
def _epilogue(
    a: tl.tuple,
    b: tl.tuple,
    biases: tl.tuple,
    tiles: tl.tuple,
    results: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    mask: tl.tensor,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Writes a tile's results. The gates r and z read only a + b, so `b` holds their whole sums, to save registers."""
    from_x = biases[0], biases[1], a[2] + biases[2], a[3] + biases[3]
    from_h = b[0], b[1], b[2] + biases[4], b[3] + biases[5]
    state = tiles[0].to(tl.float32)
    if BACKWARD:
        _, d_products, d_h = results
        to_x, to_h, direct = gate_gradients(from_x, from_h, state, tiles[1].to(tl.float32), GATES, BOUNDED, ROUGH)
        d_tile = d_products + row * ((2 * GATES - 2) * W) + column
        write_gates(d_tile, mask, to_x, W, GATES)
        write_gates(d_tile + GATES * W, mask, (to_h[2], to_h[3]), W, GATES - 2)
        tl.store(d_h + row * W + column, direct, mask)
    else:
        tl.store(results[0] + row * W + column, next_state(from_x, from_h, state, GATES, BOUNDED, ROUGH), mask)


@triton.jit
def _over_rows(
    step: tl.tuple,
    results: tl.tuple,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RESIDENT: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Programs that share rows start together, so that those rows are read from memory once."""
    x, h, weight_ih, weight_hh, _, _ = step
    column_blocks = tl.cdiv(W, BLOCK_N)
    first_block = tl.program_id(0) // column_blocks
    first_column = tl.program_id(0) % column_blocks * BLOCK_N
    column = first_column + tl.arange(0, BLOCK_N)[None, :]
    if RESIDENT:
        k = tl.arange(0, BLOCK_K)[None, :]
        weights_x = _interleaved_weights(weight_ih, first_column, X, W, GATES, BLOCK_N, BLOCK_K)
        weights_h = _interleaved_weights(weight_hh, first_column, W, W, GATES, BLOCK_N, BLOCK_K)
        biases = _read_biases(step, column, W, GATES)
        for block in range(first_block, tl.cdiv(rows, BLOCK_M), tl.num_programs(0) // column_blocks):
            row = tl.cast(block, tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
            mask = (row < rows) & (column < W)
            tiles = _read_tile(h, results, row * W + column, mask, BACKWARD)
            x_rows = tl.load(x + row * X + k, (row < rows) & (k < X), 0.0)
            h_rows = tl.load(h + row * W + k, (row < rows) & (k < W), 0.0)
            a = _interleaved_product(x_rows, weights_x, BLOCK_M, BLOCK_N)
            b = _interleaved_product(h_rows, weights_h, BLOCK_M, BLOCK_N)
            b = a[0] + b[0], a[1] + b[1], b[2], b[3]
            _epilogue(a, b, biases, tiles, results, row, column, mask, W, GATES, BOUNDED, ROUGH, BACKWARD)
    else:
        row = first_block.to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
        mask = (row < rows) & (column < W)
        zero = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
        a = multiply(x + row * X, row < rows, weight_ih, column, (zero, zero, zero, zero), X, W, GATES, BLOCK_K)
        b = multiply(h + row * W, row < rows, weight_hh, column, (a[0], a[1], zero, zero), W, W, GATES, BLOCK_K)
        biases = _read_biases(step, column, W, GATES)
        tiles = _read_tile(h, results, row * W + column, mask, BACKWARD)
        _epilogue(a, b, biases, tiles, results, row, column, mask, W, GATES, BOUNDED, ROUGH, BACKWARD)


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
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """Writes the next state."""
    step = x, h, weight_ih, weight_hh, bias_ih, bias_hh
    _over_rows(step, (state,), rows, X, W, GATES, BOUNDED, ROUGH, BLOCK_M, BLOCK_N, BLOCK_K, RESIDENT, False)


@triton.jit(do_not_specialize=["rows"])
def cell_backward(
    x: tl.tensor,
    h: tl.tensor,
    weight_ih: tl.tensor,
    weight_hh: tl.tensor,
    bias_ih: tl.tensor,
    bias_hh: tl.tensor,
    upstream: tl.tensor,
    d_products: tl.tensor,
    d_h: tl.tensor,
    rows: tl.tensor,
    X: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """Writes the products' gradients as `triton_linear` reads them, and that of h apart from its path through them."""
    step = x, h, weight_ih, weight_hh, bias_ih, bias_hh
    results = upstream, d_products, d_h
    _over_rows(step, results, rows, X, W, GATES, BOUNDED, ROUGH, BLOCK_M, BLOCK_N, BLOCK_K, RESIDENT, True)

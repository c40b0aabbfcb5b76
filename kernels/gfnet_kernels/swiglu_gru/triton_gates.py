"""The arithmetic that the SwiGLU-GRU's Triton kernels share, and the kernels for the gates alone.

A tuple of four tiles holds the gates r, z, p and q. With three gates, q is a spare copy that the
compiler drops. `BOUNDED` puts the candidate through tanh, and `ROUGH` allows activations that are
good enough only for bf16.
"""

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(bool(triton.knobs.runtime.interpret))


@triton.jit
def read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def load_gates(pointers: tl.tensor, mask: tl.tensor, APART: tl.constexpr, GATES: tl.constexpr) -> tuple:
    """The tiles of r, z, p and q, which lie `APART` elements apart."""
    r = tl.load(pointers, mask, 0.0)
    z = tl.load(pointers + APART, mask, 0.0)
    p = tl.load(pointers + 2 * APART, mask, 0.0)
    q = p
    if GATES == 4:
        q = tl.load(pointers + 3 * APART, mask, 0.0)
    return r, z, p, q


@triton.jit
def read_gates(pointers: tl.tensor, mask: tl.tensor, W: tl.constexpr, GATES: tl.constexpr) -> tuple:
    r, z, p, q = load_gates(pointers, mask, W, GATES)
    return r.to(tl.float32), z.to(tl.float32), p.to(tl.float32), q.to(tl.float32)


@triton.jit
def write_gates(pointers: tl.tensor, mask: tl.tensor, tiles: tl.tuple, W: tl.constexpr, GATES: tl.constexpr) -> None:
    for gate in tl.static_range(GATES):
        tl.store(pointers + gate * W, tiles[gate], mask)


@triton.jit
def dot(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    """`total + left @ right` in the dtype of `right`. Three TF32 products keep fp32's digits on tensor cores."""
    left = left.to(right.dtype)
    if INTERPRETED:  # its bf16 arithmetic is wrong
        left = left.to(tl.float32)
        right = right.to(tl.float32)
    return tl.dot(left, right, total, input_precision="tf32x3")


@triton.jit
def load_weights(
    weight: tl.tensor, k: tl.tensor, column: tl.tensor, K: tl.constexpr, W: tl.constexpr, GATES: tl.constexpr
) -> tuple:
    """From a weight [G·W, K], each gate's tile [k, column], which is transposed for a product."""
    return load_gates(weight + column * K + k[:, None], (column < W) & (k < K)[:, None], W * K, GATES)


@triton.jit
def dot_gates(left: tl.tensor, weights: tl.tuple, sums: tl.tuple, GATES: tl.constexpr) -> tuple:
    """Adds to each gate's sum the product of `left` with that gate's weights."""
    r = dot(left, weights[0], sums[0])
    z = dot(left, weights[1], sums[1])
    p = dot(left, weights[2], sums[2])
    q = sums[3]
    if GATES == 4:
        q = dot(left, weights[3], q)
    return r, z, p, q


@triton.jit
def multiply(
    rows: tl.tensor,
    live: tl.tensor,
    weight: tl.tensor,
    column: tl.tensor,
    sums: tl.tuple,
    K: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tuple:
    """Adds to each gate's tile the product of `rows` with its `column`s of the weight."""
    r, z, p, q = sums
    for first in range(0, K, BLOCK_K):
        k = first + tl.arange(0, BLOCK_K)
        left = tl.load(rows + k[None, :], live & (k < K)[None, :], 0.0)
        r, z, p, q = dot_gates(left, load_weights(weight, k, column, K, W, GATES), (r, z, p, q), GATES)
    return r, z, p, q


@triton.jit
def _hardware_tanh(x: tl.tensor) -> tl.tensor:
    """One instruction, good to 11 bits. That is 3 more than bf16 keeps."""
    return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, is_pure=True, pack=1)


@triton.jit
def _sigmoid(x: tl.tensor, ROUGH: tl.constexpr) -> tl.tensor:
    if ROUGH and not INTERPRETED:
        result = 0.5 * _hardware_tanh(0.5 * x) + 0.5
    else:
        result = 1 / (1 + tl.exp(tl.where(x < -80, 80.0, -x)))
    return result


@triton.jit
def _tanh(x: tl.tensor, ROUGH: tl.constexpr) -> tl.tensor:
    """Near zero a series takes over from 2σ(2x) − 1, since the subtraction would cancel."""
    if ROUGH and not INTERPRETED:
        result = _hardware_tanh(x)
    else:
        square = x * x
        series = x + x * square * (square * (2 / 15) - 1 / 3)
        result = tl.where(square < 0.01, series, 2 * _sigmoid(2 * x, False) - 1)
    return result


@triton.jit
def _gates(a: tl.tuple, b: tl.tuple, GATES: tl.constexpr, BOUNDED: tl.constexpr, ROUGH: tl.constexpr) -> tuple:
    """r, z, p, q, σ(p) and the candidate n, from the input's products `a` and the state's products `b`."""
    r = _sigmoid(a[0] + b[0], ROUGH)
    z = _sigmoid(a[1] + b[1], ROUGH)
    p = a[2] + r * b[2]
    q = a[3] + r * b[3]
    sigmoid_p = _sigmoid(p, ROUGH)
    n = p
    if GATES == 4:
        n = p * sigmoid_p * q
    if BOUNDED:
        n = _tanh(n, ROUGH)
    return r, z, p, q, sigmoid_p, n


@triton.jit
def next_state(
    a: tl.tuple, b: tl.tuple, h: tl.tensor, GATES: tl.constexpr, BOUNDED: tl.constexpr, ROUGH: tl.constexpr
) -> tl.tensor:
    _, z, _, _, _, n = _gates(a, b, GATES, BOUNDED, ROUGH)
    return n + z * (h - n)


@triton.jit
def gate_gradients(
    a: tl.tuple,
    b: tl.tuple,
    h: tl.tensor,
    upstream: tl.tensor,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
) -> tuple:
    """The gradients of a and b, and that of h apart from its path through b."""
    r, z, p, q, sigmoid_p, n = _gates(a, b, GATES, BOUNDED, ROUGH)
    d_n = upstream * (1 - z)
    d_z = d_n * z * (h - n)
    if BOUNDED:
        d_n *= 1 - n * n
    if GATES == 4:
        d_p = d_n * q * sigmoid_p * (1 + p * (1 - sigmoid_p))
        d_q = d_n * p * sigmoid_p
        d_r = d_p * b[2] + d_q * b[3]
    else:
        d_p = d_n
        d_q = d_n
        d_r = d_n * b[2]
    d_r *= r * (1 - r)
    return (d_r, d_z, d_p, d_q), (d_r, d_z, d_p * r, d_q * r), upstream * z


@triton.jit
def _elements(rows: tl.tensor, W: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tuple:
    """This program's rows and columns. Programs that share rows start together, and so read memory in order."""
    column_blocks = tl.cdiv(W, BLOCK_N)
    row = (tl.program_id(0) // column_blocks).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = tl.program_id(0) % column_blocks * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    return row, column, (row < rows) & (column < W)


@triton.jit(do_not_specialize=["rows"])
def gate(
    a: tl.tensor,
    b: tl.tensor,
    h: tl.tensor,
    state: tl.tensor,
    rows: tl.tensor,
    STRIDES: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    row, column, mask = _elements(rows, W, BLOCK_M, BLOCK_N)
    from_x = read_gates(a + row * STRIDES[0] + column, mask, W, GATES)
    from_h = read_gates(b + row * STRIDES[1] + column, mask, W, GATES)
    result = next_state(from_x, from_h, read(h + row * STRIDES[2] + column, mask), GATES, BOUNDED, ROUGH)
    tl.store(state + row * STRIDES[3] + column, result, mask)


@triton.jit(do_not_specialize=["rows"])
def gate_backward(
    a: tl.tensor,
    b: tl.tensor,
    h: tl.tensor,
    upstream: tl.tensor,
    d_a: tl.tensor,
    d_b: tl.tensor,
    d_h: tl.tensor,
    rows: tl.tensor,
    STRIDES: tl.constexpr,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    row, column, mask = _elements(rows, W, BLOCK_M, BLOCK_N)
    from_x = read_gates(a + row * STRIDES[0] + column, mask, W, GATES)
    from_h = read_gates(b + row * STRIDES[1] + column, mask, W, GATES)
    state = read(h + row * STRIDES[2] + column, mask)
    d_state = read(upstream + row * STRIDES[3] + column, mask)
    to_x, to_h, direct = gate_gradients(from_x, from_h, state, d_state, GATES, BOUNDED, ROUGH)
    write_gates(d_a + row * STRIDES[4] + column, mask, to_x, W, GATES)
    write_gates(d_b + row * STRIDES[5] + column, mask, to_h, W, GATES)
    tl.store(d_h + row * STRIDES[6] + column, direct, mask)

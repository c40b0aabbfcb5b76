"""The scan as persistent Triton kernels: a program takes a few sequences in one direction, to their end.

The state stays in registers, in fp32. With `RESIDENT` the weights stay on the chip too. Otherwise a
step streams them from the cache, against the operand that it has just stored. A program has room for
`BLOCK_M` sequences but takes only `per_program`, so that a small batch still spreads over the whole GPU.
"""

import triton
import triton.language as tl

from gfnet_kernels.swiglu_gru.triton_gates import (
    dot,
    dot_gates,
    gate_gradients,
    load_gates,
    load_weights,
    multiply,
    next_state,
    read,
    read_gates,
    write_gates,
)


@triton.jit
def _sequences(timetable: tl.tensor, count: tl.tensor, per_program: tl.tensor, BLOCK_M: tl.constexpr) -> tuple:
    """This program's sequences, their lengths, and their places in [directions, sequences] with a mask."""
    lane = tl.arange(0, BLOCK_M)
    sequence = tl.program_id(0) * per_program + lane
    exists = (lane < per_program) & (sequence < count)
    length = tl.load(timetable + sequence, exists, 0)
    place = tl.program_id(1).to(tl.int64) * count + sequence
    return sequence, length, place[:, None], exists[:, None]


@triton.jit
def _rows(offsets: tl.tensor, sequence: tl.tensor, length: tl.tensor, step: tl.tensor) -> tuple:
    """Each sequence's place in [rows, directions] at a step, and whether it is still running."""
    running = step < length
    time = tl.where(tl.program_id(1) == 0, step, length - 1 - step)
    row = tl.load(offsets + time, running, 0).to(tl.int64) + sequence
    return (row * tl.num_programs(1) + tl.program_id(1))[:, None], running[:, None]


@triton.jit(do_not_specialize=["count", "per_program"])
def scan(
    a: tl.tensor,
    start: tl.tensor,
    weight_hh: tl.tensor,
    bias_hh: tl.tensor,
    states: tl.tensor,
    final: tl.tensor,
    previous: tl.tensor,
    b: tl.tensor,
    timetable: tl.tensor,
    count: tl.tensor,
    per_program: tl.tensor,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_W: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """Writes the fields of a `Trace`. `timetable` holds each sequence's length, and then each step's first row."""
    sequence, length, place, exists = _sequences(timetable, count, per_program, BLOCK_M)
    column = tl.arange(0, BLOCK_W)[None, :]
    weight = weight_hh + tl.program_id(1) * (GATES * W * W)
    bias = bias_hh + tl.program_id(1) * (GATES * W)
    if RESIDENT:
        weights = load_weights(weight, tl.arange(0, BLOCK_W), column, W, W, GATES)
    zero = tl.zeros([BLOCK_M, BLOCK_W], tl.float32)
    h = read(start + place * W + column, exists & (column < W))
    steps = tl.max(length)
    step = steps * 0
    while step < steps:
        row, running = _rows(timetable + count, sequence, length, step)
        mask = running & (column < W)
        tl.store(previous + row * W + column, h, mask)
        if RESIDENT:
            from_x = read_gates(a + row * (GATES * W) + column, mask, W, GATES)
            sums = dot_gates(h, weights, (zero, zero, zero, zero), GATES)
        else:
            tl.debug_barrier()
            sums = multiply(previous + row * W, running, weight, column, (zero, zero, zero, zero), W, W, GATES, BLOCK_K)
            from_x = read_gates(a + row * (GATES * W) + column, mask, W, GATES)
        shift = read_gates(bias + column, column < W, W, GATES)
        from_h = sums[0] + shift[0], sums[1] + shift[1], sums[2] + shift[2], sums[3] + shift[3]
        # The gates r and z read only a + b. With that sum saved, the backward pass loads two tiles fewer.
        saved = from_x[0] + from_h[0], from_x[1] + from_h[1], from_h[2], from_h[3]
        write_gates(b + row * (GATES * W) + column, mask, saved, W, GATES)
        h = tl.where(running, next_state(from_x, from_h, h, GATES, BOUNDED, ROUGH), h)
        tl.store(states + row * W + column, h, mask)
        step += 1
    tl.store(final + place * W + column, h, exists & (column < W))


@triton.jit(do_not_specialize=["count", "per_program"])
def scan_backward(
    a: tl.tensor,
    weight_hh: tl.tensor,
    previous: tl.tensor,
    b: tl.tensor,
    d_states: tl.tensor,
    d_a: tl.tensor,
    d_b: tl.tensor,
    d_h: tl.tensor,
    timetable: tl.tensor,
    count: tl.tensor,
    per_program: tl.tensor,
    W: tl.constexpr,
    GATES: tl.constexpr,
    BOUNDED: tl.constexpr,
    ROUGH: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_W: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """`d_h` goes from the final states' gradient to the first's, in fp32.

    It and `d_b` pass through memory. In registers they draw the gates into the tensor cores' layout, which spills.
    """
    sequence, length, place, _ = _sequences(timetable, count, per_program, BLOCK_M)
    column = tl.arange(0, BLOCK_W)[None, :]
    ends = place * W + column
    weight = weight_hh + tl.program_id(1) * (GATES * W * W)
    if RESIDENT:
        feature = tl.arange(0, BLOCK_W)[:, None]
        weights = load_gates(weight + feature * W + column, (column < W) & (feature < W), W * W, GATES)
    step = tl.max(length) - 1
    while step >= 0:
        row, running = _rows(timetable + count, sequence, length, step)
        mask = running & (column < W)
        gates = row * (GATES * W)
        upstream = read(d_h + ends, mask) + read(d_states + row * W + column, mask)
        h = read(previous + row * W + column, mask)
        from_h = read_gates(b + gates + column, mask, W, GATES)
        a_p = read(a + gates + 2 * W + column, mask)
        a_q = read(a + gates + (GATES - 1) * W + column, mask)
        to_x, to_h, earlier = gate_gradients((0.0, 0.0, a_p, a_q), from_h, h, upstream, GATES, BOUNDED, ROUGH)
        write_gates(d_a + gates + column, mask, to_x, W, GATES)
        write_gates(d_b + gates + column, mask, to_h, W, GATES)
        tl.debug_barrier()
        if RESIDENT:
            for gate in tl.static_range(GATES):
                earlier = dot(tl.load(d_b + gates + gate * W + column, mask, 0.0), weights[gate], earlier)
        else:
            for first in range(0, GATES * W, BLOCK_K):
                k = first + tl.arange(0, BLOCK_K)
                left = tl.load(d_b + gates + k[None, :], running & (k < GATES * W)[None, :], 0.0)
                right = tl.load(weight + k[:, None] * W + column, (k < GATES * W)[:, None] & (column < W), 0.0)
                earlier = dot(left, right, earlier)
        tl.store(d_h + ends, earlier, mask)
        tl.debug_barrier()
        step -= 1

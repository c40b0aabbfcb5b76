"""Flash attention over sequences that lie end to end in one row. `cuda.py` launches these kernels.

A program takes one head of `BLOCK` neighbouring tokens, whichever sequences they belong to, and walks over the blocks
that those sequences touch. So a launch depends on the number of tokens alone, which is a multiple of `BLOCK`. There
are no atomics, and results repeat to the bit.

`qkv` is [tokens, 3, H, D]. `spans` is [tokens, 2]: the first token and the length of each token's sequence, or zeros
for the padding at the row's end. Draws, `logsumexp` (in base 2) and `deltas` are [H, tokens]. `GAIN` is 1 / (1 − p).
"""

import triton
import triton.language as tl

from gfnet_kernels.transformer.triton_dropout import drop

LOG2_E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-1e30)  # finite, so that a token that has met none of its keys yet gives no NaN


@triton.jit
def _head_block(
    tensor: tl.tensor, first: tl.tensor, STRIDE: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr
) -> tl.tensor:
    """Pointers [BLOCK, D] to this program's head of the tokens from `first` on."""
    corner = tensor + tl.cast(first, tl.int64) * STRIDE + tl.program_id(1) * D
    return corner + tl.arange(0, BLOCK)[:, None] * STRIDE + tl.arange(0, D)[None, :]


@triton.jit
def _head_entries(tensor: tl.tensor, first: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """Pointers [BLOCK] into [H, tokens], to this program's head of the tokens from `first` on."""
    return tensor + tl.program_id(1) * tl.num_programs(0) * BLOCK + first + tl.arange(0, BLOCK)


@triton.jit
def _sequences(spans: tl.tensor, first: tl.tensor, BLOCK: tl.constexpr) -> tuple:
    """The start and length of each token's sequence, and the range of blocks that these sequences touch."""
    tokens = first + tl.arange(0, BLOCK)
    starts = tl.load(spans + 2 * tokens)
    lengths = tl.load(spans + 2 * tokens + 1)
    first_block = tl.load(spans + 2 * first) // BLOCK
    end_block = tl.cdiv(tl.max(starts + lengths, 0), BLOCK)
    return starts, lengths, first_block, end_block


@triton.jit
def _same_sequence(starts: tl.tensor, lengths: tl.tensor, other: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """[this block, the block from `other` on]. Unsigned, a token before the start lies far past the end."""
    positions = tl.arange(0, BLOCK)[None, :] + (other - starts)[:, None]
    return positions.to(tl.uint32) < lengths.to(tl.uint32)[:, None]


@triton.jit
def attention_forward(
    qkv: tl.tensor,
    spans: tl.tensor,
    query_draws: tl.tensor,
    key_draws: tl.tensor,
    output: tl.tensor,
    logsumexp: tl.tensor,
    THRESHOLD: tl.constexpr,
    GAIN: tl.constexpr,
    SCALE: tl.constexpr,
    W: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first = tl.program_id(0) * BLOCK
    starts, lengths, first_block, end_block = _sequences(spans, first, BLOCK)
    q = tl.load(_head_block(qkv, first, 3 * W, D, BLOCK))
    if query_draws is not None:
        row_draws = tl.load(_head_entries(query_draws, first, BLOCK))

    maximum = tl.full([BLOCK], LOWEST, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    weighted = tl.zeros([BLOCK, D], tl.float32)
    for block in range(first_block, end_block):
        other = block * BLOCK
        k = tl.load(_head_block(qkv + W, other, 3 * W, D, BLOCK))
        v = tl.load(_head_block(qkv + 2 * W, other, 3 * W, D, BLOCK))
        scores = tl.where(_same_sequence(starts, lengths, other, BLOCK), tl.dot(q, tl.trans(k)), float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1) * (SCALE * LOG2_E))
        weights = tl.exp2(scores * (SCALE * LOG2_E) - new_maximum[:, None])
        shrink = tl.exp2(maximum - new_maximum)
        maximum = new_maximum
        total = total * shrink + tl.sum(weights, 1)
        if query_draws is not None:
            weights = drop(weights, row_draws, tl.load(_head_entries(key_draws, other, BLOCK)), THRESHOLD)
        weighted = tl.dot(weights.to(v.dtype), v, weighted * shrink[:, None])

    total = tl.where(lengths > 0, total, 1.0)
    tl.store(_head_block(output, first, W, D, BLOCK), weighted * (GAIN / total)[:, None])
    tl.store(_head_entries(logsumexp, first, BLOCK), tl.where(lengths > 0, maximum + tl.log2(total), 0.0))


@triton.jit
def attention_backward_queries(
    qkv: tl.tensor,
    spans: tl.tensor,
    query_draws: tl.tensor,
    key_draws: tl.tensor,
    output: tl.tensor,
    logsumexp: tl.tensor,
    d_output: tl.tensor,
    deltas: tl.tensor,
    d_qkv: tl.tensor,
    THRESHOLD: tl.constexpr,
    GAIN: tl.constexpr,
    SCALE: tl.constexpr,
    W: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the queries' gradient, and for the keys' kernel each token's delta, <dO, O> / GAIN."""
    first = tl.program_id(0) * BLOCK
    starts, lengths, first_block, end_block = _sequences(spans, first, BLOCK)
    q = tl.load(_head_block(qkv, first, 3 * W, D, BLOCK))
    upstream = tl.load(_head_block(d_output, first, W, D, BLOCK))
    attended = tl.load(_head_block(output, first, W, D, BLOCK))
    delta = tl.sum(upstream.to(tl.float32) * attended.to(tl.float32), 1) / GAIN
    tl.store(_head_entries(deltas, first, BLOCK), delta)
    normaliser = tl.load(_head_entries(logsumexp, first, BLOCK))
    if query_draws is not None:
        row_draws = tl.load(_head_entries(query_draws, first, BLOCK))

    d_q = tl.zeros([BLOCK, D], tl.float32)
    for block in range(first_block, end_block):
        other = block * BLOCK
        k = tl.load(_head_block(qkv + W, other, 3 * W, D, BLOCK))
        v = tl.load(_head_block(qkv + 2 * W, other, 3 * W, D, BLOCK))
        exponents = tl.dot(q, tl.trans(k)) * (SCALE * LOG2_E) - normaliser[:, None]
        weights = tl.exp2(tl.where(_same_sequence(starts, lengths, other, BLOCK), exponents, float("-inf")))
        d_weights = tl.dot(upstream, tl.trans(v))
        if query_draws is not None:
            d_weights = drop(d_weights, row_draws, tl.load(_head_entries(key_draws, other, BLOCK)), THRESHOLD)
        d_scores = weights * (d_weights - delta[:, None])
        d_q = tl.dot(d_scores.to(k.dtype), k, d_q)
    tl.store(_head_block(d_qkv, first, 3 * W, D, BLOCK), d_q * (SCALE * GAIN))


@triton.jit
def attention_backward_keys(
    qkv: tl.tensor,
    spans: tl.tensor,
    query_draws: tl.tensor,
    key_draws: tl.tensor,
    logsumexp: tl.tensor,
    d_output: tl.tensor,
    deltas: tl.tensor,
    d_qkv: tl.tensor,
    THRESHOLD: tl.constexpr,
    GAIN: tl.constexpr,
    SCALE: tl.constexpr,
    W: tl.constexpr,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the keys' and the values' gradients. Its tiles are transposed: [keys, queries]."""
    first = tl.program_id(0) * BLOCK
    starts, lengths, first_block, end_block = _sequences(spans, first, BLOCK)
    k = tl.load(_head_block(qkv + W, first, 3 * W, D, BLOCK))
    v = tl.load(_head_block(qkv + 2 * W, first, 3 * W, D, BLOCK))
    if query_draws is not None:
        row_draws = tl.load(_head_entries(key_draws, first, BLOCK))

    d_k = tl.zeros([BLOCK, D], tl.float32)
    d_v = tl.zeros([BLOCK, D], tl.float32)
    for block in range(first_block, end_block):
        other = block * BLOCK
        q = tl.load(_head_block(qkv, other, 3 * W, D, BLOCK))
        upstream = tl.load(_head_block(d_output, other, W, D, BLOCK))
        normaliser = tl.load(_head_entries(logsumexp, other, BLOCK))
        delta = tl.load(_head_entries(deltas, other, BLOCK))
        exponents = tl.dot(k, tl.trans(q)) * (SCALE * LOG2_E) - normaliser[None, :]
        weights = tl.exp2(tl.where(_same_sequence(starts, lengths, other, BLOCK), exponents, float("-inf")))
        kept = weights
        if query_draws is not None:
            kept = drop(weights, row_draws, tl.load(_head_entries(query_draws, other, BLOCK)), THRESHOLD)
        d_v = tl.dot(kept.to(upstream.dtype), upstream, d_v)
        d_scores = kept * tl.dot(v, tl.trans(upstream)) - weights * delta[None, :]
        d_k = tl.dot(d_scores.to(q.dtype), q, d_k)
    tl.store(_head_block(d_qkv + W, first, 3 * W, D, BLOCK), d_k * (SCALE * GAIN))
    tl.store(_head_block(d_qkv + 2 * W, first, 3 * W, D, BLOCK), d_v * GAIN)

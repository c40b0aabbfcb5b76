"""The backward pass of graph attention in Triton. It goes through the edges by source, and recomputes their weights.

With δ_i = <dO_i, O_i>, the gradient of an edge's score is dropout(a_ji) <dO_i, V_j> − a_ji δ_i.
A spare slot holds a piece's gradient of the values, [H, D], and then that of the source's scores, [H].
"""

import triton
import triton.language as tl

from gfnet_kernels.gat import problem
from gfnet_kernels.gat.triton_pieces import (
    SIZES,
    UNALIGNED,
    activate,
    along_edges,
    drop_out,
    gather,
    hub_slots,
    program_heads,
    program_hub,
    program_pieces,
    program_rows,
    read,
    read_edges,
    sum_edges,
    sum_features,
)

RECORD = tl.constexpr(problem.RECORD)


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=UNALIGNED)
def pack_targets(
    upstream: tl.tensor,
    target_scores: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    positive_output: tl.tensor,
    positive_share: tl.tensor,
    records: tl.tensor,
    d_target: tl.tensor,
    num_rows: tl.tensor,
    slope: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Writes a few targets' records (see `problem.RECORD`), and the gradients of their scores.

    The gradients of a softmax's scores add up to zero. LeakyReLU passes on those of the positive edges
    whole and the others times `slope`, so their sum is (1 − slope) times that over the positive edges.
    """
    row = program_rows(BLOCK_R)
    head, tile, in_tile = program_heads(H, D, BLOCK_H, BLOCK_D)
    per_feature = row * (H * D) + tile
    per_head = row * H + head
    in_features = (row < num_rows) & in_tile
    in_heads = (row < num_rows) & (head < H)

    d_output = read(upstream + per_feature, in_features)
    delta = sum_features(d_output * read(output + per_feature, in_features))
    positive_delta = sum_features(d_output * read(positive_output + per_feature, in_features))
    d_positive_scores = positive_delta - delta * read(positive_share + per_head, in_heads)
    tl.store(d_target + per_head, (1 - slope) * d_positive_scores, in_heads)

    record = records + row * (RECORD * H) + head
    total = read(totals + per_head, in_heads)
    tl.store(record, read(target_scores + per_head, in_heads), in_heads)
    tl.store(record + H, read(peaks + per_head, in_heads), in_heads)
    tl.store(record + 2 * H, 1 / tl.where(total == 0, 1.0, total), in_heads)
    tl.store(record + 3 * H, delta, in_heads)


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=UNALIGNED)
def attend_backward(
    offsets: tl.tensor,
    neighbours: tl.tensor,
    edges: tl.tensor,
    chunk_rows: tl.tensor,
    num_rows: tl.tensor,
    num_chunks: tl.tensor,
    values: tl.tensor,
    source_scores: tl.tensor,
    bias: tl.tensor,
    edge_scores: tl.tensor,
    seed: tl.tensor,
    slope: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    upstream: tl.tensor,
    records: tl.tensor,
    d_biases: tl.tensor,
    d_edge_scores: tl.tensor,
    d_values: tl.tensor,
    d_source: tl.tensor,
    spare: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    SLOT: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The gradients along a few pieces of the sources' edges. `d_biases` is [E, blocks of heads]."""
    row, first, end, slot, is_whole, is_part = program_pieces(offsets, chunk_rows, num_rows, num_chunks, BLOCK_R)
    head, tile, in_tile = program_heads(H, D, BLOCK_H, BLOCK_D)
    source_score = read(source_scores + row * H + head, (first < end) & (head < H))
    value = gather(values, row, first < end, H, D, BLOCK_H, BLOCK_D)
    d_value = tl.zeros([1, BLOCK_R, BLOCK_H, BLOCK_D], tl.float32)
    d_raws = tl.zeros([BLOCK_E, BLOCK_R, BLOCK_H, 1], tl.float32)

    position = first + along_edges(BLOCK_E)
    next_target, next_edge = read_edges(neighbours, edges, position, end)
    remaining = tl.max(end - first)
    while remaining > 0:
        live = position < end
        in_heads = live & (head < H)
        target = next_target.to(tl.int64)
        edge = next_edge
        record = records + target * (RECORD * H) + head
        raw = source_score + read(record, in_heads)
        if edge_scores is not None:
            raw += read(edge_scores + edge.to(tl.int64) * H + head, in_heads)
        peak = tl.load(record + H, in_heads, float("inf"))
        inverse_total = read(record + 2 * H, in_heads)
        delta = read(record + 3 * H, in_heads)
        d_output = gather(upstream, target, live, H, D, BLOCK_H, BLOCK_D)
        # The next indices are asked for now, so that each round waits on memory only once.
        position += BLOCK_E
        remaining -= BLOCK_E
        next_target, next_edge = read_edges(neighbours, edges, position, end)

        score = activate(raw, bias, edge, live, slope)
        weight = tl.exp(score - peak) * inverse_total
        kept = drop_out(weight, seed, edge, head, threshold, keep_scale)
        d_value += sum_edges(kept * d_output)
        d_score = kept * sum_features(d_output * value) - weight * delta
        d_raw = tl.where(raw > 0, d_score, d_score * slope)
        d_raws += d_raw
        if d_edge_scores is not None:
            tl.store(d_edge_scores + edge.to(tl.int64) * H + head, d_raw, in_heads)
        if d_biases is not None:
            d_bias = d_biases + edge.to(tl.int64) * tl.num_programs(1) + tl.program_id(1)
            tl.store(d_bias, tl.sum(d_score, 2, keep_dims=True), live)

    d_source_score = sum_edges(d_raws)
    tl.store(d_values + row * (H * D) + tile, d_value, is_whole & in_tile)
    tl.store(d_source + row * H + head, d_source_score, is_whole & (head < H))
    tl.store(spare + slot * SLOT + tile, d_value, is_part & in_tile)
    tl.store(spare + slot * SLOT + H * D + head, d_source_score, is_part & (head < H))


@triton.jit(do_not_specialize_on_alignment=UNALIGNED)
def merge_gradients(
    offsets: tl.tensor,
    chunk_rows: tl.tensor,
    d_values: tl.tensor,
    d_source: tl.tensor,
    spare: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    SLOT: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Adds up the partial gradients of one hub, `BLOCK_S` of them at a time."""
    row, first_chunk, pieces = program_hub(offsets, chunk_rows)
    if pieces > 0:
        head, tile, in_tile = program_heads(H, D, BLOCK_H, BLOCK_D)
        d_value = tl.zeros([BLOCK_S, 1, BLOCK_H, BLOCK_D], tl.float32)
        d_source_score = tl.zeros([BLOCK_S, 1, BLOCK_H, 1], tl.float32)
        done = pieces * 0
        while done < pieces:
            piece = done + along_edges(BLOCK_S)
            slot = spare + hub_slots(first_chunk, piece) * SLOT
            d_value += read(slot + tile, (piece < pieces) & in_tile)
            d_source_score += read(slot + H * D + head, (piece < pieces) & (head < H))
            done += BLOCK_S
        tl.store(d_values + row * (H * D) + tile, sum_edges(d_value), in_tile)
        tl.store(d_source + row * H + head, sum_edges(d_source_score), head < H)

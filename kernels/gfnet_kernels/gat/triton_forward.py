"""The forward pass of graph attention in Triton: an online softmax over each target's edges.

In training it also sums the output and the weights over the positive edges alone, those with
s_j + t_i + u_ji > 0. The gradient of the target's score follows from these two sums (see `pack_targets`), so
the backward pass never goes through the edges by target, and stores nothing for each edge and head.

A spare slot holds a piece's sums before division: two of [H, D], and then three of [H].
"""

import triton
import triton.language as tl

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
    read,
    read_edges,
    sum_edges,
)

LOWEST = tl.constexpr(-3.4e38)  # the peak of no edges; with −∞, a piece without any would compute ∞ − ∞


@triton.jit
def _no_sums(BLOCK_R: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr) -> tuple:
    """The weighted values, their positive part, the peak, the total and its positive part, before any edge."""
    per_feature = tl.zeros([1, BLOCK_R, BLOCK_H, BLOCK_D], tl.float32)
    per_head = tl.zeros([1, BLOCK_R, BLOCK_H, 1], tl.float32)
    return per_feature, per_feature, per_head + LOWEST, per_head, per_head


@triton.jit
def _slot_fields(slot: tl.tensor, head: tl.tensor, tile: tl.tensor, H: tl.constexpr, D: tl.constexpr) -> tuple:
    """Pointers to the five sums in a spare slot."""
    per_head = slot + 2 * H * D + head
    return slot + tile, slot + H * D + tile, per_head, per_head + H, per_head + 2 * H


@triton.jit
def _write_results(
    results: tl.tuple,
    rounded: tl.tensor,
    positive_output: tl.tensor,
    positive_share: tl.tensor,
    sums: tl.tuple,
    per_feature: tl.tensor,
    in_features: tl.tensor,
    per_head: tl.tensor,
    in_heads: tl.tensor,
) -> None:
    """Divides a row's finished sums by its total, and stores them at the offsets `per_feature` and `per_head`."""
    output, peaks, totals = results
    weighted, positive_weighted, peak, total, positive_total = sums
    scale = 1 / tl.where(total == 0, 1.0, total)
    tl.store(output + per_feature, weighted * scale, in_features)
    tl.store(peaks + per_head, peak, in_heads)
    tl.store(totals + per_head, total, in_heads)
    if rounded is not None:
        tl.store(rounded + per_feature, weighted * scale, in_features)
    if positive_output is not None:
        tl.store(positive_output + per_feature, positive_weighted * scale, in_features)
        tl.store(positive_share + per_head, positive_total * scale, in_heads)


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=UNALIGNED)
def attend(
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
    target_scores: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    rounded: tl.tensor,
    positive_output: tl.tensor,
    positive_share: tl.tensor,
    spare: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    SLOT: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Sums over a few pieces of the targets' edges, `BLOCK_E` edges of each at a time."""
    row, first, end, slot, is_whole, is_part = program_pieces(offsets, chunk_rows, num_rows, num_chunks, BLOCK_R)
    head, tile, in_tile = program_heads(H, D, BLOCK_H, BLOCK_D)
    target_score = read(target_scores + row * H + head, (first < end) & (head < H))
    weighted, positive_weighted, peak, total, positive_total = _no_sums(BLOCK_R, BLOCK_H, BLOCK_D)

    position = first + along_edges(BLOCK_E)
    next_source, next_edge = read_edges(neighbours, edges, position, end)
    remaining = tl.max(end - first)
    while remaining > 0:
        live = position < end
        source = next_source.to(tl.int64)
        edge = next_edge
        raw = read(source_scores + source * H + head, live & (head < H)) + target_score
        if edge_scores is not None:
            raw += read(edge_scores + edge.to(tl.int64) * H + head, live & (head < H))
        value = gather(values, source, live, H, D, BLOCK_H, BLOCK_D)
        # The next indices are asked for now, so that each round waits on memory only once.
        position += BLOCK_E
        remaining -= BLOCK_E
        next_source, next_edge = read_edges(neighbours, edges, position, end)

        score = activate(raw, bias, edge, live, slope)
        new_peak = tl.maximum(peak, tl.max(score, 0, keep_dims=True))
        rescale = tl.exp(peak - new_peak)
        peak = new_peak
        power = tl.exp(score - peak)
        kept = drop_out(power, seed, edge, head, threshold, keep_scale)
        total = total * rescale + sum_edges(power)
        weighted = weighted * rescale + sum_edges(kept * value)
        if positive_output is not None:
            positive_total = positive_total * rescale + sum_edges(tl.where(raw > 0, power, 0.0))
            positive_weighted = positive_weighted * rescale + sum_edges(tl.where(raw > 0, kept, 0.0) * value)

    sums = weighted, positive_weighted, peak, total, positive_total
    _write_results(
        (output, peaks, totals),
        rounded,
        positive_output,
        positive_share,
        sums,
        row * (H * D) + tile,
        is_whole & in_tile,
        row * H + head,
        is_whole & (head < H),
    )
    fields = _slot_fields(spare + slot * SLOT, head, tile, H, D)
    for field in tl.static_range(2):
        tl.store(fields[field], sums[field], is_part & in_tile)
    for field in tl.static_range(2, 5):
        tl.store(fields[field], sums[field], is_part & (head < H))


@triton.jit(do_not_specialize_on_alignment=UNALIGNED)
def merge_softmax(
    offsets: tl.tensor,
    chunk_rows: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    rounded: tl.tensor,
    positive_output: tl.tensor,
    positive_share: tl.tensor,
    spare: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    SLOT: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Joins the partial softmaxes of one hub, `BLOCK_S` of them at a time."""
    row, first_chunk, pieces = program_hub(offsets, chunk_rows)
    if pieces > 0:
        head, tile, in_tile = program_heads(H, D, BLOCK_H, BLOCK_D)
        weighted, positive_weighted, peak, total, positive_total = _no_sums(1, BLOCK_H, BLOCK_D)
        done = pieces * 0
        while done < pieces:
            piece = done + along_edges(BLOCK_S)
            in_features = (piece < pieces) & in_tile
            in_heads = (piece < pieces) & (head < H)
            fields = _slot_fields(spare + hub_slots(first_chunk, piece) * SLOT, head, tile, H, D)

            piece_peak = tl.load(fields[2], in_heads, LOWEST)
            new_peak = tl.maximum(peak, tl.max(piece_peak, 0, keep_dims=True))
            rescale = tl.exp(peak - new_peak)
            peak = new_peak
            share = tl.exp(piece_peak - peak)
            weighted = weighted * rescale + sum_edges(share * read(fields[0], in_features))
            positive_weighted = positive_weighted * rescale + sum_edges(share * read(fields[1], in_features))
            total = total * rescale + sum_edges(share * read(fields[3], in_heads))
            positive_total = positive_total * rescale + sum_edges(share * read(fields[4], in_heads))
            done += BLOCK_S

        _write_results(
            (output, peaks, totals),
            rounded,
            positive_output,
            positive_share,
            (weighted, positive_weighted, peak, total, positive_total),
            row * (H * D) + tile,
            in_tile,
            row * H + head,
            head < H,
        )

"""The Triton kernels of graph attention. `cuda.py` launches them.

A program takes one chunk of a row (see `Chunks`) and a block of heads. No size of the graph is an
argument, so a new graph never recompiles. Loops are `while` loops because the interpreter of
Triton 3.6 cannot run `range` with run-time bounds.
"""

import triton
import triton.language as tl

from gfnet_kernels.gat.problem import DRAW_BITS

DRAW_SHIFT = tl.constexpr(32 - DRAW_BITS)


@triton.jit
def _keep(seed: tl.tensor, edge: tl.tensor, head: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    """[edges, heads]: `problem.draw` in wrapping 32-bit arithmetic, against the threshold."""
    key = tl.load(seed).to(tl.uint32)
    x = (edge.to(tl.uint32) + key) * 0x21F0AAAD
    x = ((x ^ (x >> 15) ^ key)[:, None] + head.to(tl.uint32)[None, :] * 0x1B873593) * 0x735A2D97
    x = (x ^ (x >> 15)) * 0x21F0AAAD
    return (x >> DRAW_SHIFT).to(tl.int32) >= threshold


@triton.jit
def _chunk(table: tl.tensor) -> tuple:
    entry = table + tl.program_id(0).to(tl.int64) * 4
    return tl.load(entry).to(tl.int64), tl.load(entry + 1).to(tl.int64), tl.load(entry + 2), tl.load(entry + 3)


@triton.jit
def _hub(hubs: tl.tensor) -> tuple:
    entry = hubs + tl.program_id(0) * 3
    return tl.load(entry).to(tl.int64), tl.load(entry + 1).to(tl.int64), tl.load(entry + 2).to(tl.int64)


@triton.jit
def _tile(H: tl.constexpr, D: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr) -> tuple:
    """This program's heads, and the offsets and mask of their part of a node's [H, D] values."""
    head = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)
    feature = tl.arange(0, BLOCK_D)
    return head, head[:, None] * D + feature[None, :], (head < H)[:, None] & (feature < D)[None, :]


@triton.jit
def _score(raw: tl.tensor, bias: tl.tensor, edge: tl.tensor, live: tl.tensor, slope: tl.tensor) -> tl.tensor:
    score = tl.where(raw > 0, raw, raw * slope)
    if bias is not None:
        score += tl.load(bias + edge, live, 0.0)[:, None]
    return tl.where(live[:, None], score, -float("inf"))


@triton.jit(do_not_specialize=["threshold"])
def attend(
    table: tl.tensor,
    neighbours: tl.tensor,
    edges: tl.tensor,
    values: tl.tensor,
    source_scores: tl.tensor,
    target_scores: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    slope: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """An online softmax over one chunk of a target's edges."""
    row, slot, at, end = _chunk(table)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    own_score = tl.load(target_scores + row * H + head, head < H, 0.0)
    peak = tl.full([BLOCK_H], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    weighted = tl.zeros([BLOCK_H, BLOCK_D], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        live = place < end
        source = tl.load(neighbours + place, live, 0).to(tl.int64)
        edge = tl.load(edges + place, live, 0)
        raw = tl.load(source_scores + source[:, None] * H + head[None, :], live[:, None] & (head < H)[None, :], 0.0)
        score = _score(raw + own_score[None, :], bias, edge, live, slope)
        higher = tl.maximum(peak, tl.max(score, 0))
        fade = tl.exp(peak - higher)
        power = tl.exp(score - higher[None, :])
        total = total * fade + tl.sum(power, 0)
        if seed is not None:
            power = tl.where(_keep(seed, edge, head, threshold), power * keep_scale, 0.0)
        value = tl.load(values + source[:, None, None] * (H * D) + tile[None], live[:, None, None] & in_tile[None], 0.0)
        weighted = weighted * fade[:, None] + tl.sum(power[:, :, None] * value.to(tl.float32), 0)
        peak = higher
        at += BLOCK_E
    tl.store(output + slot * (H * D) + tile, weighted / tl.where(total == 0, 1.0, total)[:, None], in_tile)
    tl.store(peaks + slot * H + head, peak, head < H)
    tl.store(totals + slot * H + head, total, head < H)


@triton.jit
def merge_softmax(
    hubs: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Joins the partial softmaxes of one hub."""
    row, slot, end = _hub(hubs)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    peak = tl.full([BLOCK_H], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    weighted = tl.zeros([BLOCK_H, BLOCK_D], tl.float32)
    while slot < end:
        part_peak = tl.load(peaks + slot * H + head, head < H, 0.0)
        higher = tl.maximum(peak, part_peak)
        fade = tl.exp(peak - higher)
        share = tl.load(totals + slot * H + head, head < H, 1.0) * tl.exp(part_peak - higher)
        weighted = weighted * fade[:, None] + share[:, None] * tl.load(output + slot * (H * D) + tile, in_tile, 0.0)
        total = total * fade + share
        peak = higher
        slot += 1
    tl.store(output + row * (H * D) + tile, weighted / total[:, None], in_tile)
    tl.store(peaks + row * H + head, peak, head < H)
    tl.store(totals + row * H + head, total, head < H)


@triton.jit(do_not_specialize=["threshold"])
def attend_backward(
    table: tl.tensor,
    neighbours: tl.tensor,
    edges: tl.tensor,
    values: tl.tensor,
    source_scores: tl.tensor,
    target_scores: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    slope: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    upstream: tl.tensor,
    deltas: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    d_values: tl.tensor,
    d_source: tl.tensor,
    d_raws: tl.tensor,
    d_scores: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The gradients along one chunk of a source's edges, with the weights recomputed."""
    row, slot, at, end = _chunk(table)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    own_score = tl.load(source_scores + row * H + head, head < H, 0.0)
    value = tl.load(values + row * (H * D) + tile, in_tile, 0.0).to(tl.float32)
    d_value = tl.zeros([BLOCK_H, BLOCK_D], tl.float32)
    d_own = tl.zeros([BLOCK_H], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        live = place < end
        target = tl.load(neighbours + place, live, 0).to(tl.int64)
        edge = tl.load(edges + place, live, 0)
        pair = target[:, None] * H + head[None, :]
        in_pair = live[:, None] & (head < H)[None, :]
        raw = own_score[None, :] + tl.load(target_scores + pair, in_pair, 0.0)
        power = tl.exp(_score(raw, bias, edge, live, slope) - tl.load(peaks + pair, in_pair, float("inf")))
        weight = power / tl.load(totals + pair, in_pair, 1.0)
        kept = weight
        if seed is not None:
            kept = tl.where(_keep(seed, edge, head, threshold), weight * keep_scale, 0.0)
        d_output = tl.load(
            upstream + target[:, None, None] * (H * D) + tile[None], live[:, None, None] & in_tile[None], 0.0
        ).to(tl.float32)
        d_value += tl.sum(kept[:, :, None] * d_output, 0)
        d_score = kept * tl.sum(d_output * value[None], 2) - weight * tl.load(deltas + pair, in_pair, 0.0)
        d_raw = tl.where(raw > 0, d_score, d_score * slope)
        d_own += tl.sum(d_raw, 0)
        per_edge = edge.to(tl.int64)[:, None] * H + head[None, :]
        tl.store(d_raws + per_edge, d_raw, in_pair)
        if d_scores is not None:
            tl.store(d_scores + per_edge, d_score, in_pair)
        at += BLOCK_E
    tl.store(d_values + slot * (H * D) + tile, d_value, in_tile)
    tl.store(d_source + slot * H + head, d_own, head < H)


@triton.jit
def sum_edges(
    table: tl.tensor,
    edges: tl.tensor,
    per_edge: tl.tensor,
    sums: tl.tensor,
    H: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
) -> None:
    """Adds up [E, H] over one chunk of a row's edges."""
    _, slot, at, end = _chunk(table)
    head = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)
    total = tl.zeros([BLOCK_E, BLOCK_H], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        edge = tl.load(edges + place, place < end, 0).to(tl.int64)
        total += tl.load(
            per_edge + edge[:, None] * H + head[None, :], (place < end)[:, None] & (head < H)[None, :], 0.0
        )
        at += BLOCK_E
    tl.store(sums + slot * H + head, tl.sum(total, 0), head < H)


@triton.jit
def merge_sums(hubs: tl.tensor, sums: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Adds up the partial sums of one hub."""
    row, slot, end = _hub(hubs)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    while slot < end:
        total += tl.load(sums + slot * WIDTH + column, column < WIDTH, 0.0)
        slot += 1
    tl.store(sums + row * WIDTH + column, total, column < WIDTH)

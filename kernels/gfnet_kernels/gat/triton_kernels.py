"""The Triton kernels of graph attention. `cuda.py` launches them.

A program takes one chunk of a row (see `Rows`) and a block of heads. It is usually a single warp,
so a short row wastes little and no reduction crosses warps. No size of the graph is an argument,
so a new graph never recompiles. Loops are `while` loops because the interpreter of Triton 3.6
cannot run `range` with run-time bounds.
"""

import triton
import triton.language as tl

from gfnet_kernels.gat import problem

DRAW_SHIFT = tl.constexpr(32 - problem.DRAW_BITS)
RECORD = tl.constexpr(problem.RECORD)


@triton.jit
def _keep(seed: tl.tensor, edge: tl.tensor, head: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    """[edges, heads]: `problem.draw` in wrapping 32-bit arithmetic, against the threshold."""
    key = tl.load(seed).to(tl.uint32)
    x = (edge.to(tl.uint32) + key) * 0x21F0AAAD
    x = ((x ^ (x >> 15) ^ key)[:, None] + head.to(tl.uint32)[None, :] * 0x1B873593) * 0x735A2D97
    x = (x ^ (x >> 15)) * 0x21F0AAAD
    return (x >> DRAW_SHIFT).to(tl.int32) >= threshold


@triton.jit
def _chunk(chunks: tl.tensor) -> tuple:
    entry = chunks + tl.program_id(0).to(tl.int64) * 4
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
def _read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def _write(
    result: tl.tensor,
    spare: tl.tensor,
    row: tl.tensor,
    slot: tl.tensor,
    within: tl.tensor,
    mask: tl.tensor,
    value: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    """A whole row goes to the result, and a chunk of a hub to its spare slot."""
    if slot < 0:
        tl.store(result + row * WIDTH + within, value, mask)
    elif spare is not None:
        tl.store(spare + slot * WIDTH + within, value, mask)


@triton.jit
def _score(raw: tl.tensor, bias: tl.tensor, edge: tl.tensor, live: tl.tensor, slope: tl.tensor) -> tl.tensor:
    score = tl.where(raw > 0, raw, raw * slope)
    if bias is not None:
        score += _read(bias + edge, live)[:, None]
    return tl.where(live[:, None], score, -float("inf"))


@triton.jit(do_not_specialize=["threshold"])
def attend(
    chunks: tl.tensor,
    neighbours: tl.tensor,
    edges: tl.tensor,
    values: tl.tensor,
    source_scores: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    slope: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    target_scores: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    rounded: tl.tensor,
    spare_output: tl.tensor,
    spare_peaks: tl.tensor,
    spare_totals: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """An online softmax over one chunk of a target's edges."""
    row, slot, at, end = _chunk(chunks)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    own_score = _read(target_scores + row * H + head, head < H)
    peak = tl.full([BLOCK_H], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    weighted = tl.zeros([BLOCK_H, BLOCK_D], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        live = place < end
        source = tl.load(neighbours + place, live, 0).to(tl.int64)
        edge = tl.load(edges + place, live, 0)
        value = _read(values + source[:, None, None] * (H * D) + tile[None], live[:, None, None] & in_tile[None])
        raw = _read(source_scores + source[:, None] * H + head[None, :], live[:, None] & (head < H)[None, :])
        score = _score(raw + own_score[None, :], bias, edge, live, slope)
        higher = tl.maximum(peak, tl.max(score, 0))
        fade = tl.exp(peak - higher)
        power = tl.exp(score - higher[None, :])
        total = total * fade + tl.sum(power, 0)
        if seed is not None:
            power = tl.where(_keep(seed, edge, head, threshold), power * keep_scale, 0.0)
        weighted = weighted * fade[:, None] + tl.sum(power[:, :, None] * value, 0)
        peak = higher
        at += BLOCK_E
    weighted /= tl.where(total == 0, 1.0, total)[:, None]
    _write(output, spare_output, row, slot, tile, in_tile, weighted, H * D)
    _write(peaks, spare_peaks, row, slot, head, head < H, peak, H)
    _write(totals, spare_totals, row, slot, head, head < H, total, H)
    if rounded is not None:
        _write(rounded, None, row, slot, tile, in_tile, weighted, H * D)


@triton.jit
def merge_softmax(
    hubs: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    rounded: tl.tensor,
    spare_output: tl.tensor,
    spare_peaks: tl.tensor,
    spare_totals: tl.tensor,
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
        part_peak = _read(spare_peaks + slot * H + head, head < H)
        higher = tl.maximum(peak, part_peak)
        fade = tl.exp(peak - higher)
        share = tl.load(spare_totals + slot * H + head, head < H, 1.0) * tl.exp(part_peak - higher)
        weighted = weighted * fade[:, None] + share[:, None] * _read(spare_output + slot * (H * D) + tile, in_tile)
        total = total * fade + share
        peak = higher
        slot += 1
    weighted /= total[:, None]
    tl.store(output + row * (H * D) + tile, weighted, in_tile)
    tl.store(peaks + row * H + head, peak, head < H)
    tl.store(totals + row * H + head, total, head < H)
    if rounded is not None:
        tl.store(rounded + row * (H * D) + tile, weighted, in_tile)


@triton.jit
def pack_targets(
    upstream: tl.tensor,
    target_scores: tl.tensor,
    output: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    records: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Writes one target's record (see `problem.RECORD`)."""
    row = tl.program_id(0).to(tl.int64)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    own, features, record = row * H + head, row * (H * D) + tile, records + row * (RECORD * H) + head
    total = _read(totals + own, head < H)
    tl.store(record, _read(target_scores + own, head < H), head < H)
    tl.store(record + H, _read(peaks + own, head < H), head < H)
    tl.store(record + 2 * H, 1 / tl.where(total == 0, 1.0, total), head < H)
    delta = tl.sum(_read(upstream + features, in_tile) * _read(output + features, in_tile), 1)
    tl.store(record + 3 * H, delta, head < H)


@triton.jit(do_not_specialize=["threshold"])
def attend_backward(
    chunks: tl.tensor,
    neighbours: tl.tensor,
    edges: tl.tensor,
    values: tl.tensor,
    source_scores: tl.tensor,
    bias: tl.tensor,
    seed: tl.tensor,
    slope: tl.tensor,
    threshold: tl.tensor,
    keep_scale: tl.tensor,
    upstream: tl.tensor,
    records: tl.tensor,
    d_values: tl.tensor,
    d_source: tl.tensor,
    spare_values: tl.tensor,
    spare_source: tl.tensor,
    d_raws: tl.tensor,
    d_biases: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """The gradients along one chunk of a source's edges, with the weights recomputed."""
    row, slot, at, end = _chunk(chunks)
    head, tile, in_tile = _tile(H, D, BLOCK_H, BLOCK_D)
    own_score = _read(source_scores + row * H + head, head < H)
    value = _read(values + row * (H * D) + tile, in_tile)
    d_value = tl.zeros([BLOCK_H, BLOCK_D], tl.float32)
    d_own = tl.zeros([BLOCK_H], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        live = place < end
        target = tl.load(neighbours + place, live, 0).to(tl.int64)
        edge = tl.load(edges + place, live, 0).to(tl.int64)
        d_output = _read(upstream + target[:, None, None] * (H * D) + tile[None], live[:, None, None] & in_tile[None])
        record = records + target[:, None] * (RECORD * H) + head[None, :]
        in_pair = live[:, None] & (head < H)[None, :]
        raw = own_score[None, :] + _read(record, in_pair)
        power = tl.exp(_score(raw, bias, edge, live, slope) - tl.load(record + H, in_pair, float("inf")))
        weight = power * _read(record + 2 * H, in_pair)
        kept = weight
        if seed is not None:
            kept = tl.where(_keep(seed, edge, head, threshold), weight * keep_scale, 0.0)
        d_value += tl.sum(kept[:, :, None] * d_output, 0)
        d_score = kept * tl.sum(d_output * value[None], 2) - weight * _read(record + 3 * H, in_pair)
        d_raw = tl.where(raw > 0, d_score, d_score * slope)
        d_own += tl.sum(d_raw, 0)
        tl.store(d_raws + edge[:, None] * H + head[None, :], d_raw, in_pair)
        if d_biases is not None:
            tl.store(d_biases + edge * tl.num_programs(1) + tl.program_id(1), tl.sum(d_score, 1), live)
        at += BLOCK_E
    _write(d_values, spare_values, row, slot, tile, in_tile, d_value, H * D)
    _write(d_source, spare_source, row, slot, head, head < H, d_own, H)


@triton.jit
def sum_edges(
    chunks: tl.tensor,
    edges: tl.tensor,
    per_edge: tl.tensor,
    sums: tl.tensor,
    spare: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_E: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> None:
    """Adds up [E, H] over one chunk of a row's edges."""
    row, slot, at, end = _chunk(chunks)
    head, _, _ = _tile(H, D, BLOCK_H, BLOCK_D)
    total = tl.zeros([BLOCK_E, BLOCK_H], tl.float32)
    while at < end:
        place = at + tl.arange(0, BLOCK_E)
        edge = tl.load(edges + place, place < end, 0).to(tl.int64)
        total += _read(per_edge + edge[:, None] * H + head[None, :], (place < end)[:, None] & (head < H)[None, :])
        at += BLOCK_E
    _write(sums, spare, row, slot, head, head < H, tl.sum(total, 0), H)


@triton.jit
def merge_sums(hubs: tl.tensor, spare: tl.tensor, sums: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    """Adds up the partial sums of one hub."""
    row, slot, end = _hub(hubs)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    while slot < end:
        total += _read(spare + slot * WIDTH + column, column < WIDTH)
        slot += 1
    tl.store(sums + row * WIDTH + column, total, column < WIDTH)

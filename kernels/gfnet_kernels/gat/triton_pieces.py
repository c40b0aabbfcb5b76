"""What the Triton kernels of graph attention share: how work is dealt out, and the score of an edge.

A piece is a whole row, or the part of a hub that lies in one chunk (see `Rows`). A program takes
`BLOCK_R` pieces and a block of heads. A whole row's results are final. A hub's pieces write to spare
slots, which a second kernel merges in a fixed order, so nothing needs atomics.

Every tile has the axes [edges, pieces, heads, features], with size 1 where it does not vary.
"""

import triton
import triton.language as tl

from gfnet_kernels import planning
from gfnet_kernels.gat import problem

CHUNK_EDGES = tl.constexpr(planning.CHUNK_EDGES)
DRAW_SHIFT = tl.constexpr(32 - problem.DRAW_BITS)

# Triton would compile anew whenever one of these became, or ceased to be, a multiple of 16.
SIZES = ["num_rows", "num_chunks", "threshold"]
UNALIGNED = ["offsets", "neighbours", "edges", "chunk_rows", "source_scores", "target_scores", "bias", "seed"]
UNALIGNED += ["edge_scores", "d_edge_scores"]


@triton.jit
def read(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0.0).to(tl.float32)


@triton.jit
def along_edges(COUNT: tl.constexpr) -> tl.tensor:
    return tl.arange(0, COUNT)[:, None, None, None]


@triton.jit
def sum_edges(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def sum_features(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 3, keep_dims=True)


@triton.jit
def program_rows(BLOCK_R: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * BLOCK_R + tl.arange(0, BLOCK_R)[None, :, None, None]


@triton.jit
def program_heads(H: tl.constexpr, D: tl.constexpr, BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr) -> tuple:
    """This program's heads, and the offsets and mask of their part of a node's [H, D] values."""
    head = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)[None, None, :, None]
    feature = tl.arange(0, BLOCK_D)[None, None, None, :]
    return head, head * D + feature, (head < H) & (feature < D)


@triton.jit
def gather(
    features: tl.tensor,
    node: tl.tensor,
    live: tl.tensor,
    H: tl.constexpr,
    D: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_D: tl.constexpr,
) -> tl.tensor:
    """This program's heads of each node's [H, D] features, in fp32.

    They are read as one flat row a node, so that a warp's threads lie along the features, and sums over
    edges stay within a thread. Call this after a loop's loads of scores: Triton takes the last one's layout.
    """
    edge_count: tl.constexpr = node.shape[0]
    piece_count: tl.constexpr = node.shape[1]
    flat = tl.arange(0, BLOCK_H * BLOCK_D)[None, :]
    head = tl.program_id(1) * BLOCK_H + flat // BLOCK_D
    if D == BLOCK_D:
        offset = tl.program_id(1) * (BLOCK_H * D) + flat
        in_row = offset < H * D
    else:
        offset = head * D + flat % BLOCK_D
        in_row = (head < H) & (flat % BLOCK_D < D)
    rows = features + tl.reshape(node, [edge_count * piece_count, 1]) * (H * D)
    tile = read(rows + offset, tl.reshape(live, [edge_count * piece_count, 1]) & in_row)
    return tl.reshape(tile, [edge_count, piece_count, BLOCK_H, BLOCK_D])


@triton.jit
def _slot(chunk: tl.tensor, starts_hub: tl.tensor) -> tl.tensor:
    """A chunk has two spare slots: for the hub that runs into it, and for the hub that starts in it."""
    return 2 * chunk.to(tl.int64) + tl.where(starts_hub, 1, 0)


@triton.jit
def program_pieces(
    offsets: tl.tensor, chunk_rows: tl.tensor, num_rows: tl.tensor, num_chunks: tl.tensor, BLOCK_R: tl.constexpr
) -> tuple:
    """Each piece's row, first edge, end edge and spare slot, whether it is a whole row, and whether part of a hub.

    The first `num_chunks` pieces continue the hub that runs into each chunk, and are idle if none does.
    They are the longest, so they start first. After them comes one piece for the start of each row.
    """
    piece = program_rows(BLOCK_R)
    starts_row = piece >= num_chunks
    row = tl.where(starts_row, piece - num_chunks, tl.load(chunk_rows + piece, piece < num_chunks, 0))
    exists = row < num_rows
    row_start = tl.load(offsets + row, exists, 0)
    row_end = tl.load(offsets + row + 1, exists, 0)
    is_hub = row_end - row_start > CHUNK_EDGES

    first = tl.where(starts_row, row_start, (piece * CHUNK_EDGES).to(tl.int32))
    chunk = first // CHUNK_EDGES
    is_whole = exists & starts_row & (row_end - row_start <= CHUNK_EDGES)
    is_part = is_hub & (starts_row | (first > row_start))
    end = tl.where(is_whole, row_end, first)
    end = tl.where(is_part, tl.minimum(row_end, (chunk + 1) * CHUNK_EDGES), end)
    return row, first, end, _slot(chunk, starts_row), is_whole, is_part


@triton.jit
def program_hub(offsets: tl.tensor, chunk_rows: tl.tensor) -> tuple:
    """The row, first chunk and number of pieces of the hub that this program merges. No pieces means no hub.

    There is a program for each chunk, and a hub falls to that of the first chunk that it runs into.
    """
    row = tl.load(chunk_rows + tl.program_id(0)).to(tl.int64)
    row_start = tl.load(offsets + row)
    row_end = tl.load(offsets + row + 1)
    first_chunk = row_start // CHUNK_EDGES
    last_chunk = (row_end - 1) // CHUNK_EDGES
    merges = (row_end - row_start > CHUNK_EDGES) & (first_chunk + 1 == tl.program_id(0))
    return row, first_chunk, tl.where(merges, last_chunk - first_chunk + 1, 0)


@triton.jit
def hub_slots(first_chunk: tl.tensor, piece: tl.tensor) -> tl.tensor:
    return _slot(first_chunk + piece, piece == 0)


@triton.jit
def read_edges(neighbours: tl.tensor, edges: tl.tensor, position: tl.tensor, end: tl.tensor) -> tuple:
    """The other end and the number of the edges at these positions of a plan."""
    return tl.load(neighbours + position, position < end, 0), tl.load(edges + position, position < end, 0)


@triton.jit
def activate(raw: tl.tensor, bias: tl.tensor, edge: tl.tensor, live: tl.tensor, slope: tl.tensor) -> tl.tensor:
    """LeakyReLU(raw) + bias, and −∞ past a piece's end."""
    score = tl.where(raw > 0, raw, raw * slope)
    if bias is not None:
        score += read(bias + edge, live)
    return tl.where(live, score, -float("inf"))


@triton.jit
def drop_out(
    weight: tl.tensor, seed: tl.tensor, edge: tl.tensor, head: tl.tensor, threshold: tl.tensor, keep_scale: tl.tensor
) -> tl.tensor:
    """The weights after dropout. The hash is `problem.draw` in wrapping 32-bit arithmetic."""
    if seed is not None:
        key = tl.load(seed).to(tl.uint32)
        x = (edge.to(tl.uint32) + key) * 0x21F0AAAD
        x = ((x ^ (x >> 15) ^ key) + head.to(tl.uint32) * 0x1B873593) * 0x735A2D97
        x = (x ^ (x >> 15)) * 0x21F0AAAD
        weight = tl.where((x >> DRAW_SHIFT).to(tl.int32) >= threshold, weight * keep_scale, 0.0)
    return weight

"""Runs transformers' own model, on a packed row with attention of ours, or else on padded rows.

Each kind of attention takes queries, keys and values of [tokens, heads, head width], and gives that shape.
"""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from gfnet.encoders.backends import Backend
from gfnet.encoders.batches import Grid, PackedRow, PaddedRows
from gfnet_kernels.transformer import attention

ATTENTION = "gfnet_packed"

Attend = Callable[[Tensor, Tensor, Tensor, float, float | None], Tensor]  # q, k, v, dropout and scale


def attention_for(backend: Backend, row: PackedRow) -> Attend:
    """The back end's attention within the row's sequences. All layers share what it prepares."""
    if backend is Backend.INT16:
        return partial(attention.attend, row.offsets)
    if backend is Backend.FLASH:
        return partial(_attend_flash, row.offsets, max(row.lengths))
    if backend is Backend.GRID:
        return partial(_attend_in_grid, row.grid, _grid_mask(row))
    return partial(_attend_by_runs, [(len(list(run)), length) for length, run in groupby(row.lengths)])


def _attend_by_runs(
    runs: list[tuple[int, int]], q: Tensor, k: Tensor, v: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """One dense call for each run of equally long neighbours, given as their count and length."""
    sizes = [count * length for count, length in runs]
    outputs = []
    for run, *pieces in zip(runs, q.split(sizes), k.split(sizes), v.split(sizes), strict=True):
        query, key, value = (piece.unflatten(0, run).transpose(1, 2) for piece in pieces)
        output = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scale)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)


def _grid_mask(row: PackedRow) -> Tensor:
    """Bool [rows, 1, columns, columns]: whether two cells hold the same sequence, or are both empty."""
    grid = row.grid
    sequence_starts = row.spans.new_full([grid.rows * grid.columns], -1).index_copy_(0, grid.cells, row.spans[:, 0])
    sequence_starts = sequence_starts.view(grid.rows, 1, grid.columns)
    return sequence_starts[..., :, None] == sequence_starts[..., None, :]


def _attend_in_grid(
    grid: Grid, mask: Tensor, q: Tensor, k: Tensor, v: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """One dense call with a mask, for devices that lack flash attention."""

    def spread(tokens: Tensor) -> Tensor:
        cells = tokens.new_zeros(grid.rows * grid.columns, *tokens.shape[1:]).index_copy_(0, grid.cells, tokens)
        return cells.unflatten(0, (grid.rows, grid.columns)).transpose(1, 2)

    query, key, value = map(spread, (q, k, v))
    output = functional.scaled_dot_product_attention(query, key, value, mask, dropout_p=dropout, scale=scale)
    return output.transpose(1, 2).flatten(0, 1).index_select(0, grid.cells)


def _attend_flash(
    offsets: Tensor, longest: int, q: Tensor, k: Tensor, v: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """One launch. Torch's public `varlen_attn` has no dropout."""
    return torch.ops.aten._flash_attention_forward(
        q, k, v, offsets, offsets, longest, longest, dropout, False, False, scale=scale
    )[0]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    attend: Attend,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """What transformers calls, with [1, heads, tokens, head width] and the keywords that the model was given."""
    q, k, v = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    return attend(q, k, v, dropout, scaling)[None], None


AttentionInterface.register(ATTENTION, _attention)


def model_inputs(model: Any, row: PackedRow) -> dict[str, Tensor]:
    """The keywords with which the model, or its embeddings, read a packed row."""
    inputs = {"input_ids": row.ids, "position_ids": row.positions}
    if hasattr(model.config, "type_vocab_size"):
        inputs["token_type_ids"] = torch.zeros_like(row.ids)
    return inputs


def run_packed(model: Any, row: PackedRow, backend: Backend) -> Tensor:
    """Token states [tokens, width]."""
    return model(**model_inputs(model, row), attend=attention_for(backend, row)).last_hidden_state.squeeze(0)


def run_padded(model: Any, rows: PaddedRows) -> Tensor:
    """Token states [tokens, width], without those of the padding."""
    body = model.get_encoder() if model.config.is_encoder_decoder else model
    states = body(input_ids=rows.ids, attention_mask=rows.mask).last_hidden_state
    return states.flatten(0, 1).index_select(0, rows.cells)

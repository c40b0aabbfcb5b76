"""Runs a stock transformers model on many sequences laid end to end in one row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from gfnet.data.ragged import Ragged, owners, places
from gfnet.encoders.fused import AFTER_PADDING
from gfnet.hardware.arithmetic import AMPERE
from gfnet_kernels.transformer import attention
from gfnet_kernels.transformer.linear import Int16Linear

ATTENTION = "gfnet_packed"

# An architecture that mixes tokens outside attention, or numbers positions in its own way, would
# be silently wrong when packed. So each entry has a parity test, and all others are padded.
PACKABLE = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
MASK_ALIGNMENT = 8  # torch would copy a mask of another width, to pad it
WIDEST_FLASH_HEAD = 256


class Grid(NamedTuple):
    """Sequences laid side by side in rows as long as the longest, so that they fill about half of the cells or more."""

    cells: Tensor  # [tokens] the cell of each token, counted over all rows
    mask: Tensor  # bool [rows, 1, length, length]: whether two cells hold the same sequence, or are both empty

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device) -> "Grid":
        width = -(-int(lengths.max()) // MASK_ALIGNMENT) * MASK_ALIGNMENT
        starts = []
        end = 0
        for length in lengths.tolist():
            room = width - end % width
            starts.append(end if length <= room else end + room)
            end = starts[-1] + length
        cells = np.repeat(starts, lengths) + places(lengths)

        sequences = np.full((-(-end // width), width), -1)
        sequences.flat[cells] = owners(lengths)
        sequence_of = torch.tensor(sequences, device=device)[:, None]
        return cls(torch.tensor(cells, device=device), sequence_of[..., None] == sequence_of[..., None, :])

    def spread(self, tokens: Tensor) -> Tensor:
        """[tokens, H, D] to [rows, H, length, D], with zeros in the empty cells."""
        rows, _, length, _ = self.mask.shape
        cells = tokens.new_zeros(rows * length, *tokens.shape[1:]).index_copy_(0, self.cells, tokens)
        return cells.unflatten(0, (rows, length)).transpose(1, 2)

    def collect(self, rows: Tensor) -> Tensor:
        """The inverse of `spread`."""
        return rows.transpose(1, 2).flatten(0, 1).index_select(0, self.cells)


@dataclass(frozen=True)
class Pack:
    """The sequences of a packed row."""

    offsets: Tensor  # int32 [sequences + 1]
    runs: list[tuple[int, int]]  # (count, length) of each run of equally long neighbours

    @classmethod
    def of(cls, sequences: Ragged, device: torch.device) -> "Pack":
        lengths, counts = torch.from_numpy(sequences.lengths).unique_consecutive(return_counts=True)
        offsets = torch.tensor(sequences.offsets, dtype=torch.int32, device=device)
        return cls(offsets, list(zip(counts.tolist(), lengths.tolist(), strict=True)))

    @cached_property
    def grid(self) -> Grid:
        counts, lengths = zip(*self.runs, strict=True)
        return Grid.of(np.repeat(lengths, counts), self.offsets.device)


def can_pack(config: Any) -> bool:
    return config.model_type in PACKABLE and not getattr(config, "is_decoder", False)


def attend_by_runs(q: Tensor, k: Tensor, v: Tensor, pack: Pack, dropout: float, scale: float | None) -> Tensor:
    """Attention on [tokens, H, D] as one dense call for each run of equal lengths."""
    sizes = [count * length for count, length in pack.runs]
    outputs = []
    for run, *pieces in zip(pack.runs, q.split(sizes), k.split(sizes), v.split(sizes), strict=True):
        query, key, value = (piece.unflatten(0, run).transpose(1, 2) for piece in pieces)
        output = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scale)
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs)


def attend_in_grid(q: Tensor, k: Tensor, v: Tensor, pack: Pack, dropout: float, scale: float | None) -> Tensor:
    """Attention on [tokens, H, D] as one dense call with a mask, for devices that lack flash attention."""
    grid = pack.grid
    query, key, value = map(grid.spread, (q, k, v))
    output = functional.scaled_dot_product_attention(query, key, value, grid.mask, dropout_p=dropout, scale=scale)
    return grid.collect(output)


def _has_flash(q: Tensor) -> bool:
    return (
        q.is_cuda
        and torch.version.hip is None  # only some of AMD's cards have it
        and q.dtype in (torch.bfloat16, torch.float16)
        and q.size(-1) % 8 == 0
        and q.size(-1) <= WIDEST_FLASH_HEAD
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(q.device) >= AMPERE
    )


def attend_flash(q: Tensor, k: Tensor, v: Tensor, pack: Pack, dropout: float, scale: float | None) -> Tensor:
    """Attention on [tokens, H, D] in one launch. Torch's public `varlen_attn` has no dropout."""
    longest = max(length for _, length in pack.runs)
    return torch.ops.aten._flash_attention_forward(
        q, k, v, pack.offsets, pack.offsets, longest, longest, dropout, False, False, scale=scale
    )[0]


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pack: Pack,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    q, k, v = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    if q.is_cpu and isinstance(next(module.children()), Int16Linear) and q.dtype == torch.float32:
        return attention.attend(q, k, v, pack.offsets.numpy(), dropout, scaling)[None], None
    if q.is_cpu:
        attend = attend_by_runs
    elif _has_flash(q):
        attend = attend_flash
    else:
        attend = attend_in_grid
    return attend(q, k, v, pack, dropout, scaling)[None], None


AttentionInterface.register(ATTENTION, _attention)


def run_packed(model: Any, sequences: Ragged, device: torch.device) -> Tensor:
    """Token states [tokens, width], without padding."""
    first = model.config.pad_token_id + 1 if model.config.model_type in AFTER_PADDING else 0
    ids = torch.tensor(sequences.values, dtype=torch.int64, device=device)[None]
    positions = torch.tensor(places(sequences.lengths) + first, device=device)[None]
    segments = {"token_type_ids": torch.zeros_like(ids)} if hasattr(model.config, "type_vocab_size") else {}
    output = model(input_ids=ids, position_ids=positions, pack=Pack.of(sequences, device), **segments)
    return output.last_hidden_state.squeeze(0)


def run_padded(model: Any, sequences: Ragged, device: torch.device) -> Tensor:
    """Token states [tokens, width], from a batch padded on the right."""
    lengths = sequences.lengths
    real = np.arange(lengths.max()) < lengths[:, None]
    ids = np.full(real.shape, getattr(model.config, "pad_token_id", None) or 0, np.int64)
    ids[real] = sequences.values
    mask = torch.tensor(real, device=device)
    return model(input_ids=torch.tensor(ids, device=device), attention_mask=mask.long()).last_hidden_state[mask]

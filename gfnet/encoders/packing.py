"""Runs a stock transformers model on many sequences laid end to end in one row."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from gfnet.encoders.fused import AFTER_PADDING
from gfnet.ragged import Ragged, places
from gfnet_kernels.transformer import attention
from gfnet_kernels.transformer.linear import Int16Linear

ATTENTION = "gfnet_packed"

# An architecture that mixes tokens outside attention, or numbers positions in its own way, would
# be silently wrong when packed. So each entry has a parity test, and all others are padded.
PACKABLE = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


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
    flash = (
        q.is_cuda
        and q.dtype == torch.bfloat16
        and q.size(-1) % 8 == 0
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(q.device) >= (8, 0)
    )
    return (attend_flash if flash else attend_by_runs)(q, k, v, pack, dropout, scaling)[None], None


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

"""Any Hugging Face model with its tokenizer. This is the kind of encoder that can be tuned."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.data.ragged import Ragged
from gfnet.encoders import packing
from gfnet.encoders.encoder import Encoder, sum_runs
from gfnet.encoders.fused import FusedBert, can_fuse
from gfnet.encoders.pretrained import load_pretrained, save_pretrained
from gfnet.encoders.windows import Windower, Windows
from gfnet.hardware import arithmetic_on
from gfnet_kernels.dropout import Dropout
from gfnet_kernels.transformer.linear import Int16Linear

# Models that were pretrained in bf16, such as T5, outgrow fp16. So `auto` keeps all but these in fp32.
FITS_FP16 = (*packing.PACKABLE, "mpnet")


def _reach(model: Any, tokenizer: Any) -> int:
    """The longest sequence that the model can read."""
    positions = getattr(model.config, "max_position_embeddings", -1)
    if positions < 0:  # relative positions
        return tokenizer.model_max_length
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return min(tokenizer.model_max_length, positions if padding is None else positions - padding - 1)


class _InPython:
    """A tokenizer that is written in Python, as one of the `tokenizers` library. It knows no offsets."""

    truncation = padding = None

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def encode_batch(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[SimpleNamespace]:
        options = {"add_special_tokens": add_special_tokens, "return_special_tokens_mask": True, "verbose": False}
        batch = self.tokenizer(texts, **options)
        rows = zip(batch["input_ids"], batch["special_tokens_mask"], strict=True)
        return [SimpleNamespace(ids=ids, special_tokens_mask=mask, offsets=None) for ids, mask in rows]

    encode_batch_fast = encode_batch


class StockEncoder(Encoder):
    def __init__(self, source: str, window: int, precision: str) -> None:
        super().__init__()
        self.model, self.tokenizer = load_pretrained(source)
        self.precision, self.settings, self.width = (
            precision,
            self.model.config.to_dict(),
            self.model.config.hidden_size,
        )
        backend = getattr(self.tokenizer, "backend_tokenizer", None) or _InPython(self.tokenizer)
        self.windows = Windower(backend, min(window, _reach(self.model, self.tokenizer)), self.tokenizer.eos_token_id)
        self.packed = packing.can_pack(self.model.config)
        if self.packed:
            self.model.set_attn_implementation(packing.ATTENTION)
            self.model.pooler = None
        quicker = {nn.Dropout: Dropout, nn.Linear: Int16Linear if self.arithmetic == "int16" else nn.Linear}
        for module in self.model.modules():
            module.__class__ = quicker.get(type(module), type(module))
        self._fused: FusedBert | None = None
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def arithmetic(self) -> str:
        arithmetic = arithmetic_on(self.device, self.precision)
        if arithmetic == "int16" and not can_fuse(self.settings):
            return "fp32"
        if arithmetic == "fp16" and self.precision == "auto" and self.settings["model_type"] not in FITS_FP16:
            return "fp32"
        return arithmetic

    def weights(self) -> Iterable[Tensor]:
        return self.parameters()

    def save(self, folder: Path) -> None:
        save_pretrained(self.model, self.tokenizer, folder)

    def reader(self) -> Callable[[Ragged], Tensor]:
        """Weights that need no gradient are packed only once."""
        if self.arithmetic != "int16":
            return self._states
        if any(weight.requires_grad for weight in self.parameters()):
            return FusedBert(self.settings, self.model.state_dict())
        self._fused = self._fused or FusedBert(self.settings, self.model.state_dict())
        return self._fused

    def train(self, mode: bool = True) -> Self:
        self._fused = None
        return super().train(mode)

    def forward(self, windows: Windows) -> Tensor:
        """Vectors [documents, width] from exactly one call of the model, as ZeRO-3 needs."""
        order = np.argsort(-windows.tokens.lengths, kind="stable")
        with self.autocast():
            tokens = windows.tokens.take(order)
            sums = sum_runs(self._states(tokens), tokens.lengths)
        sizes = torch.tensor(windows.sizes, device=self.device)
        return sum_runs(sums[np.argsort(order)], windows.documents.lengths) / sizes[:, None]

    def _states(self, sequences: Ragged) -> Tensor:
        body = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        run = packing.run_packed if self.packed else packing.run_padded
        return run(body, sequences, self.device).float()

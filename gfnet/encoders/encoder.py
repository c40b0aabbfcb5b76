"""One Hugging Face model with its tokenizer, mean-pooled."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from gfnet.encoders import packing
from gfnet.encoders.windows import Windower, Windows
from gfnet.errors import GfnetError
from gfnet.hardware import uses_bf16
from gfnet.ragged import Ragged, owners

# A CPU is fastest while a layer's activations stay in its cache; a GPU needs far more to be busy.
TOKENS_PER_CALL = {"cpu": 1024, "cuda": 32768}


def _load(source: str) -> tuple[Any, Any]:
    try:
        model, report = AutoModel.from_pretrained(
            source, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        # With `split_special_tokens`, a "[SEP]" in a user's text stays text.
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, split_special_tokens=True)
    except Exception as error:  # the hub, transformers, tokenizers and safetensors share no base class
        raise GfnetError(f"cannot load the encoder {source}: {error}") from error
    if lacking := sorted(key for key in report["missing_keys"] if not key.startswith(("pooler", "decoder"))):
        raise GfnetError(f"the encoder {source} has no weights for {lacking[0]}")
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise GfnetError(f"the encoder {source} has no tokenizer files")
    return model, tokenizer


def _reach(model: Any, tokenizer: Any) -> int:
    """The longest sequence that the model can read."""
    positions = getattr(model.config, "max_position_embeddings", -1)
    if positions < 0:  # relative positions
        return tokenizer.model_max_length
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return min(tokenizer.model_max_length, positions if padding is None else positions - padding - 1)


class Encoder(nn.Module):
    """A document's vector is the mean of its token states, over all of its windows."""

    def __init__(self, source: str, window: int, precision: str) -> None:
        super().__init__()
        self.model, self.tokenizer = _load(source)
        self.precision = precision
        self.width: int = self.model.config.hidden_size
        self.windows = Windower(self.tokenizer, min(window, _reach(self.model, self.tokenizer)))
        self.packed = packing.can_pack(self.model.config)
        if self.packed:
            self.model.set_attn_implementation(packing.ATTENTION)
            self.model.pooler = None
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def bf16(self) -> bool:
        return uses_bf16(self.precision, self.device)

    def forward(self, windows: Windows) -> Tensor:
        """Vectors [documents, width] from exactly one call of the model, as ZeRO-3 needs."""
        order = np.argsort(-windows.tokens.lengths, kind="stable")
        with self._autocast():
            tokens = windows.tokens.take(order)
            sums = sum_runs(self._states(tokens), tokens.lengths)
        sizes = torch.tensor(windows.sizes, device=self.device)
        return sum_runs(sums[np.argsort(order)], windows.documents.lengths) / sizes[:, None]

    @torch.no_grad()
    def sentence_sums(self, windows: Windows) -> Tensor:
        """Token states added up to [sentences, width], in bounded memory, from windows sorted by length."""
        sums = torch.zeros(len(windows.sentences.values), self.width, device=self.device)
        sentence_of = Ragged(owners(windows.sentences.values), windows.tokens.offsets)
        with self._autocast():  # around the loop, so that the weights are cast once
            for rows in self._calls(windows.tokens.lengths):
                sentences, lengths = torch.from_numpy(sentence_of.take(rows).values).unique_consecutive(False, True)
                parts = sum_runs(self._states(windows.tokens.take(rows)), lengths.numpy())
                sums.index_put_((sentences.to(self.device),), parts, accumulate=True)
        return sums

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    def _calls(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            count = max(1, TOKENS_PER_CALL[self.device.type] // lengths[order[0]])
            yield order[:count]
            order = order[count:]

    def _states(self, sequences: Ragged) -> Tensor:
        body = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        run = packing.run_packed if self.packed else packing.run_padded
        return run(body, sequences, self.device).float()


def sum_runs(values: Tensor, lengths: np.ndarray) -> Tensor:
    return torch.segment_reduce(values, "sum", lengths=torch.tensor(lengths, device=values.device), unsafe=True)

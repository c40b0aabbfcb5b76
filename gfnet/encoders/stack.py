"""Several encoders side by side."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.encoders.cache import VectorCache, content_keys
from gfnet.encoders.encoder import TOKENS_PER_CALL, Encoder
from gfnet.encoders.windows import Windows
from gfnet.progress import progress

CALLS_PER_BLOCK = 32  # a block is cached as soon as it is done, so an interrupted pass resumes


class EncoderStack(nn.Module):
    """Joins the encoders' mean-pooled vectors (deep fusion, eq. 4)."""

    def __init__(self, encoders: Iterable[Encoder]) -> None:
        super().__init__()
        self.members = list(encoders)
        for number, encoder in enumerate(self.members):
            self.add_module(str(number), encoder)

    @classmethod
    def load(cls, sources: Iterable[str], config: Config) -> Self:
        return cls(Encoder(source, config.window, config.precision) for source in sources)

    @property
    def widths(self) -> list[int]:
        return [encoder.width for encoder in self.members]

    def tokenize(self, texts: Sequence[str]) -> list[Windows]:
        return [encoder.windows(texts) for encoder in self.members]

    def forward(self, tokens: Sequence[Windows]) -> Tensor:
        """Vectors [documents, sum of widths], with gradient."""
        return torch.cat([encoder(windows) for encoder, windows in zip(self.members, tokens, strict=True)], dim=1)

    def encode(self, texts: Sequence[str], *, cached: bool = False, what: str = "texts") -> Tensor:
        """Vectors [documents, sum of widths] on the CPU. Equal texts are encoded once."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = [
            _encode(encoder, windows, cached, f"encoder {number + 1}/{len(self.members)} on {what}")
            for number, (encoder, windows) in enumerate(zip(self.members, self.tokenize(list(distinct)), strict=True))
        ]
        joined = np.hstack([np.empty((len(distinct), 0), np.float32), *vectors])
        return torch.from_numpy(joined[[distinct[text] for text in texts]])


def _encode(encoder: Encoder, windows: Windows, cached: bool, description: str) -> np.ndarray:
    vectors = np.empty((len(windows), encoder.width), np.float32)
    cache = VectorCache(encoder) if cached else None
    keys = content_keys(windows) if cache else []
    rows = cache.fill(keys, vectors) if cache else np.arange(len(windows))
    if not len(rows):
        return vectors

    sizes = windows.sizes
    rows = rows[np.argsort(-sizes[rows], kind="stable")]
    block_of = np.cumsum(sizes[rows]) // (CALLS_PER_BLOCK * TOKENS_PER_CALL[encoder.device.type])
    with progress(description, int(sizes[rows].sum()), "token") as bar:
        for block in np.split(rows, np.flatnonzero(np.diff(block_of)) + 1):
            vectors[block] = encoder.encode(windows.take(block)).cpu().numpy()
            if cache:
                cache.store([keys[row] for row in block], vectors[block])
            bar.update(int(sizes[block].sum()))
    return vectors

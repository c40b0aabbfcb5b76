"""Several encoders side by side."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.config import Config
from gfnet.data.ragged import Ragged, cut
from gfnet.encoders.backends import Backend
from gfnet.encoders.batches import TokenBatch, collate
from gfnet.encoders.cache import VectorCache, content_keys
from gfnet.encoders.encoder import Encoder
from gfnet.encoders.int16 import Int16Encoder, can_open
from gfnet.encoders.options import EncodingOptions
from gfnet.encoders.windows import Windows
from gfnet.features.sentences import sentence_starts
from gfnet.progress import progress

CALLS_PER_BLOCK = 32  # a block is cached as soon as it is done, so an interrupted pass resumes


class Encoded(NamedTuple):
    """Mean token states, with the encoders side by side."""

    vectors: Tensor  # [documents, sum of widths]
    sentences: Ragged  # each document's [sentences, sum of widths]

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded(self.vectors[rows], self.sentences.take(rows))


class EncoderStack(nn.Module):
    """Joins the encoders' mean-pooled vectors (deep fusion, eq. 4)."""

    def __init__(self, encoders: Iterable[Encoder], most_tokens: int = Encoder.most_tokens) -> None:
        super().__init__()
        self.members = list(encoders)
        for number, encoder in enumerate(self.members):
            encoder.most_tokens = most_tokens
            self.add_module(str(number), encoder)

    @classmethod
    def load(cls, sources: Iterable[str], config: Config | EncodingOptions) -> Self:
        """Frozen, until they are tuned."""
        encoders = []
        for source in sources:
            from gfnet.encoders.huggingface import HuggingFaceEncoder  # takes seconds, and some models have no encoder

            allow_triton = config.kernels != "reference"
            encoders.append(HuggingFaceEncoder(source, config.window, config.precision, allow_triton=allow_triton))
        return cls(encoders, config.pass_tokens).freeze(True)

    @classmethod
    def restore(cls, folders: Sequence[Path], config: Config | EncodingOptions, device: torch.device) -> Self:
        """Encoders that gfnet saved, for prediction on that device. They are still on the CPU."""
        if all(can_open(folder, device, config.precision) for folder in folders):
            return cls((Int16Encoder(folder, config.window) for folder in folders), config.pass_tokens)
        return cls.load(map(str, folders), config)

    def freeze(self, frozen: bool) -> Self:
        """Also drops the copies that were packed from the weights as they stood."""
        return self.requires_grad_(not frozen).eval()

    @property
    def widths(self) -> list[int]:
        return [encoder.width for encoder in self.members]

    def tokenize(self, texts: Sequence[str], sentences: bool = True) -> list[Windows]:
        """Each encoder's windows of the texts. Without `sentences`, a text counts as one sentence."""
        starts = list(map(sentence_starts, texts)) if sentences and self.members else []
        return [encoder.windows(texts, starts) for encoder in self.members]

    def collate(self, tokens: Sequence[Windows]) -> list[TokenBatch]:
        """The host's part of a tuning step, from each encoder's windows of the same documents. It reads no weights."""
        return [collate(windows, encoder.settings) for encoder, windows in zip(self.members, tokens, strict=True)]

    def forward(self, batches: Sequence[TokenBatch]) -> Tensor:
        """Fp32 vectors [documents, sum of widths], with gradient, from `to_device(self.collate(tokens), device)`."""
        from gfnet.encoders.huggingface import vectors_side_by_side

        encoders: list[Any] = self.members  # only Hugging Face encoders can be tuned
        if all(encoder.tuning_backend is Backend.TRITON for encoder in encoders):
            return torch.cat(vectors_side_by_side(encoders, batches), dim=1)
        return torch.cat([encoder(batch) for encoder, batch in zip(encoders, batches, strict=True)], dim=1)

    def encode(
        self, texts: Sequence[str], *, cached: bool = False, what: str = "texts", sentences: bool = True
    ) -> Encoded:
        """The texts' vectors on the CPU, from one pass of each encoder. Equal texts are encoded once.

        Args:
            texts: of any length.
            cached: whether to read and fill the vector cache on disk.
            what: names the texts in the progress bar.
            sentences: whether their vectors are wanted too. If not, they have a width of zero.
        """
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors: list[np.ndarray] = [np.empty((len(distinct), 0), np.float32)]
        sentence_vectors = []
        offsets = np.arange(len(distinct) + 1)
        tokens = self.tokenize(list(distinct), sentences or cached)  # the cache serves every view
        for number, (encoder, windows) in enumerate(zip(self.members, tokens, strict=True), 1):
            sums = _sentence_sums(encoder, windows, cached, f"encoder {number}/{len(self.members)} on {what}")
            offsets = windows.sentences.offsets
            vectors.append(np.add.reduceat(sums, offsets[:-1]) / windows.sizes[:, None].astype(np.float32))
            sizes = np.maximum(windows.sentences.values, 1)[:, None].astype(np.float32)
            sentence_vectors.append(sums / sizes if sentences else sums[:, :0])

        encoded = Encoded(torch.from_numpy(np.hstack(vectors)), Ragged(np.hstack(sentence_vectors or vectors), offsets))
        return encoded.take(np.array([distinct[text] for text in texts], np.int64))


def _sentence_sums(encoder: Encoder, windows: Windows, cached: bool, description: str) -> np.ndarray:
    numbers = Ragged(np.arange(len(windows.sentences.values)), windows.sentences.offsets)
    sums = Ragged(np.empty((len(numbers.values), encoder.width), np.float32), numbers.offsets)
    cache = VectorCache(encoder) if cached else None
    keys = content_keys(windows) if cache else []
    rows = cache.fill(keys, sums) if cache else np.arange(len(windows))
    if not len(rows):
        return sums.values

    sizes = windows.sizes
    rows = rows[np.argsort(-sizes[rows], kind="stable")]
    with progress(description, int(sizes[rows].sum()), "token") as bar:
        for block in cut(rows, sizes[rows], CALLS_PER_BLOCK * encoder.tokens_per_call):
            sums.values[numbers.take(block).values] = encoder.sentence_sums(windows.take(block)).cpu().numpy()
            if cache:
                cache.store([keys[row] for row in block], sums.take(block))
            bar.update(int(sizes[block].sum()))
    return sums.values

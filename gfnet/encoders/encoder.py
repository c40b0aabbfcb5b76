"""What every encoder does: windows of tokens to sums of token states."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.data.ragged import Ragged, owners
from gfnet.encoders.pooling import sum_runs
from gfnet.encoders.windows import Windower, Windows
from gfnet.hardware.arithmetic import AUTOCAST_DTYPES
from gfnet.hardware.transfer import to_device

# A CPU's core is fastest while a layer's activations stay in its cache; a GPU needs far more to be busy.
TOKENS_PER_CALL = {"cpu": 1024, "cuda": 32768}
TOKENS_PER_CALL_ELSEWHERE = 8192

Reader = Callable[[Ragged], Tensor]  # takes token sequences to their fp32 states [tokens, width]


class Encoder(nn.Module, ABC):
    """A document's vector is the mean of its token states, over all of its windows."""

    model: Any  # transformers' own, if the encoder can be tuned
    width: int
    windows: Windower
    recomputes = False  # whether tuning drops activations, and computes them again
    most_tokens = 2**20  # in a call
    settings: dict[str, Any]  # the architecture, as in `config.json`

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def arithmetic(self) -> str: ...

    @abstractmethod
    def weights(self) -> Iterable[Tensor]: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """As transformers does."""

    @abstractmethod
    def reader(self, arithmetic: str) -> Reader:
        """Runs the model without gradient, within `autocast(arithmetic)`, for as long as the weights stand still."""

    @property
    def tokens_per_call(self) -> int:
        threads = torch.get_num_threads() if self.device.type == "cpu" else 1
        return min(self.most_tokens, TOKENS_PER_CALL.get(self.device.type, TOKENS_PER_CALL_ELSEWHERE) * threads)

    def autocast(self, arithmetic: str) -> torch.autocast:
        dtype = AUTOCAST_DTYPES.get(arithmetic)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    @torch.no_grad()
    def sentence_sums(self, windows: Windows) -> Tensor:
        """Token states added up to [sentences, width], in bounded memory. What overflows fp16 is done again in fp32."""
        arithmetic = self.arithmetic
        sums = self._sentence_sums(windows, arithmetic)
        if arithmetic == "fp16" and not sums.isfinite().all():
            return self._sentence_sums(windows, "fp32")
        return sums

    def _sentence_sums(self, windows: Windows, arithmetic: str) -> Tensor:
        read = self.reader(arithmetic)
        sums = torch.zeros(len(windows.sentences.values), self.width, device=self.device)
        sentence_of_token = Ragged(owners(windows.sentences.values), windows.tokens.offsets)
        with self.autocast(arithmetic):  # around the loop, so that the weights are cast once
            for rows in self._calls(windows.tokens.lengths):
                tokens = torch.from_numpy(sentence_of_token.take(rows).values)
                sentences, lengths = tokens.unique_consecutive(return_counts=True)
                parts = sum_runs(read(windows.tokens.take(rows)), lengths.numpy())
                sums.index_put_((to_device(sentences.numpy(), sums.device),), parts, accumulate=True)
        return sums

    def _calls(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """The windows of each call of the model, longest first."""
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            count = max(1, self.tokens_per_call // lengths[order[0]])
            yield order[:count]
            order = order[count:]

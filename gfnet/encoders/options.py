"""How a model runs its encoders."""

from dataclasses import dataclass
from typing import Literal, Self

from gfnet.config import Config, Kernels


@dataclass(frozen=True)
class EncodingOptions:
    """A model folder stores these, so a new field needs a default.

    Attributes:
        window: the most tokens in a window.
        precision: the encoders' arithmetic.
        pass_tokens: the most tokens that an encoder reads at once.
        sentences: whether any component reads sentences' vectors.
        cache: whether the vectors of a labelled file are worth keeping on disk.
    """

    window: int
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    pass_tokens: int
    sentences: bool
    cache: bool
    kernels: Kernels = "auto"  # chosen anew on each machine

    @classmethod
    def of(cls, config: Config) -> Self:
        """For a model that is trained with these settings."""
        cache = config.cache and not config.tune
        return cls(config.window, config.precision, config.pass_tokens, config.reads_sentences, cache, config.kernels)

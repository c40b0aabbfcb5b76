"""Any Hugging Face model with its tokenizer. This is the kind of encoder that can be tuned."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from gfnet.data.ragged import Ragged
from gfnet.encoders import packing
from gfnet.encoders.backends import Backend, can_pack, choose_arithmetic, choose_backend
from gfnet.encoders.batches import PackedRow, TokenBatch, lay_out
from gfnet.encoders.encoder import Encoder, Reader
from gfnet.encoders.fused import Int16Bert
from gfnet.encoders.pooling import mean_of_groups
from gfnet.encoders.pretrained import load_pretrained, save_pretrained
from gfnet.encoders.windows import Windower
from gfnet.hardware.arithmetic import AUTOCAST_DTYPES
from gfnet.hardware.transfer import to_device
from gfnet_kernels.dropout import Dropout
from gfnet_kernels.transformer.linear import Int16Linear

if TYPE_CHECKING:  # these import Triton, which not every machine has
    from gfnet.encoders.triton_bert import TritonBert
    from gfnet.encoders.triton_tuning import Job, Tuner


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


def _use_quicker_modules(model: nn.Module, *, int16: bool) -> None:
    """Replaces dropout, and if asked the linear layers, by ours. The parameters and their names stay."""
    for parent in list(model.modules()):
        for name, module in list(parent.named_children()):
            if type(module) is nn.Dropout:
                parent.add_module(name, Dropout(module.p, module.inplace))
            elif type(module) is nn.Linear and int16:
                linear = Int16Linear(module.in_features, module.out_features, device="meta")
                linear.weight = module.weight
                linear.bias = module.bias
                parent.add_module(name, linear)


class HuggingFaceEncoder(Encoder):
    """Holds fp32 weights under transformers' names, whichever back end runs them.

    Args:
        source: a Hugging Face name or a folder.
        window: the most tokens to read at a time, if the model can.
        precision: `auto`, `fp32`, `bf16` or `fp16`.
        allow_triton: whether a CUDA device may run it on our Triton kernels.
    """

    # Copies of the weights in a back end's own format.
    _frozen_reader: tuple[tuple[torch.device, str], Reader] | None = None  # with its device and arithmetic
    _tuner: "Tuner | None" = None

    def __init__(self, source: str, window: int, precision: str, *, allow_triton: bool = True) -> None:
        super().__init__()
        self.model, self.tokenizer = load_pretrained(source)
        self.precision = precision
        self.allow_triton = allow_triton
        self.settings = self.model.config.to_dict()
        self.width = self.model.config.hidden_size
        tokenizer = getattr(self.tokenizer, "backend_tokenizer", None) or _InPython(self.tokenizer)
        self.windows = Windower(tokenizer, min(window, _reach(self.model, self.tokenizer)), self.tokenizer.eos_token_id)
        if can_pack(self.settings):
            self.model.set_attn_implementation(packing.ATTENTION)
            self.model.pooler = None
        _use_quicker_modules(self.model, int16=self.arithmetic == "int16")
        self.eval()

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle makes its own copies of the weights, and its own CUDA graphs."""
        return super().__getstate__() | {"_frozen_reader": None, "_tuner": None}

    @property
    def device(self) -> torch.device:
        return self.model.device

    @property
    def arithmetic(self) -> str:
        return choose_arithmetic(self.settings, self.device, self.precision)

    @property
    def is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.parameters())

    @property
    def tuning_backend(self) -> Backend:
        """ZeRO-3 gathers weights, and `tuning.recompute` drops activations, only around calls of the modules."""
        is_sharded = hasattr(next(self.parameters()), "ds_id")
        allow_triton = self.allow_triton and not is_sharded and not self.recomputes
        return choose_backend(self.settings, self.device, self.arithmetic, allow_triton=allow_triton)

    def weights(self) -> Iterable[Tensor]:
        return self.parameters()

    def save(self, folder: Path) -> None:
        save_pretrained(self.model, self.tokenizer, folder)

    def train(self, mode: bool = True) -> Self:
        """Also drops the copies that were made of frozen weights, and a frozen encoder's CUDA graphs."""
        self._frozen_reader = None
        if self.is_frozen:
            self._tuner = None
        return super().train(mode)

    def reader(self, arithmetic: str) -> Reader:
        """A frozen encoder copies its weights for a back end only once."""
        backend = choose_backend(self.settings, self.device, arithmetic, allow_triton=self.allow_triton)
        if backend not in (Backend.INT16, Backend.TRITON):
            return partial(self._states, backend=backend)
        if not self.is_frozen:
            return self._read_from_copies(backend, arithmetic)
        setting = (self.device, arithmetic)
        if self._frozen_reader is None or self._frozen_reader[0] != setting:
            self._frozen_reader = (setting, self._read_from_copies(backend, arithmetic))
        return self._frozen_reader[1]

    def forward(self, batch: TokenBatch) -> Tensor:
        """Fp32 vectors [documents, width], from exactly one call of the model, as ZeRO-3 needs."""
        backend = self.tuning_backend
        if backend is Backend.TRITON:
            return vectors_side_by_side([self], [batch])[0]
        with self.autocast(self.arithmetic):
            states = self._run_model(batch.sequences, backend)
        return mean_of_groups(states, batch.documents)

    def triton_job(self, row: PackedRow) -> "Job":
        """Embeds the tokens, and leaves the layers to `run_layers`."""
        from gfnet.encoders.triton_tuning import Job, Tuner

        if self._tuner is None or not self._tuner.fits():
            self._tuner = Tuner(self.model, AUTOCAST_DTYPES[self.arithmetic])
        return Job(self._tuner, _embed(self.model, row), row.spans, self.training)

    def _read_from_copies(self, backend: Backend, arithmetic: str) -> Reader:
        if backend is Backend.INT16:
            return Int16Bert(self.settings, self.model.state_dict())
        from gfnet.encoders.triton_bert import TritonBert

        bert = TritonBert(self.model, AUTOCAST_DTYPES[arithmetic], frozen=self.settings["num_hidden_layers"])
        return partial(_read_with_triton, self.model, self.settings, bert)

    def _states(self, sequences: Ragged, *, backend: Backend) -> Tensor:
        return self._run_model(to_device(lay_out(sequences, self.settings), self.device), backend)

    def _run_model(self, sequences: Any, backend: Backend) -> Tensor:
        """Fp32 token states [tokens, width], from transformers' own modules."""
        if backend is Backend.PADDED:
            return packing.run_padded(self.model, sequences).float()
        return packing.run_packed(self.model, sequences, backend).float()


def _embed(model: Any, row: PackedRow) -> Tensor:
    """Fp32 [tokens, width]."""
    return model.embeddings(**packing.model_inputs(model, row)).squeeze(0)


def _read_with_triton(model: Any, settings: dict[str, Any], bert: "TritonBert", sequences: Ragged) -> Tensor:
    row = to_device(lay_out(sequences, settings), model.device)
    tokens = len(sequences.values)
    states, _ = bert.forward(bert.new_inputs(tokens, dropout=False).fill(_embed(model, row), row.spans))
    return states[:tokens].float()


def vectors_side_by_side(encoders: Sequence[HuggingFaceEncoder], batches: Sequence[TokenBatch]) -> list[Tensor]:
    """Each encoder's fp32 vectors [documents, width]. They run at once, and must all tune on the Triton back end."""
    from gfnet.encoders.triton_tuning import run_layers

    jobs = [encoder.triton_job(batch.sequences) for encoder, batch in zip(encoders, batches, strict=True)]
    return [mean_of_groups(states, batch.documents) for states, batch in zip(run_layers(jobs), batches, strict=True)]

"""Loads and saves an encoder's weights and tokenizer, and lets transformers neither fetch nor run any other code."""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from logging import INFO
from pathlib import Path
from typing import Any, NoReturn

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, logging
from transformers.integrations import hub_kernels
from transformers.utils import cached_file

from gfnet.errors import GfnetError
from gfnet.hardware.memory import is_out_of_memory
from gfnet.progress import log

_LOADING = threading.Lock()  # loading changes state that all of transformers shares


def _refuse_kernel(name: str, *_: Any, **__: Any) -> NoReturn:
    raise GfnetError(f"it asks for the code in {name}, which gfnet does not fetch")


def _bar_only_with_the_log(make_bar: Callable[..., Any], arguments: tuple, options: dict[str, Any]) -> Any:
    return make_bar(*arguments, **options | ({} if log.isEnabledFor(INFO) else {"disable": True}))


@contextmanager
def _bars_only_with_the_log() -> Iterator[None]:
    with _LOADING:
        earlier = logging.set_tqdm_hook(_bar_only_with_the_log)
        try:
            yield
        finally:
            logging.set_tqdm_hook(earlier)


@contextmanager
def _quietly_and_without_hub_kernels() -> Iterator[None]:
    """Some architectures, such as RWKV, fetch a kernel on a GPU whatever the options say, and do without if refused."""
    with _bars_only_with_the_log():
        verbosity = logging.get_verbosity()
        get_kernel = hub_kernels.get_kernel
        logging.set_verbosity_error()  # its notes on unused heads alarm users; the weights that matter are checked
        hub_kernels.get_kernel = _refuse_kernel
        try:
            yield
        finally:
            hub_kernels.get_kernel = get_kernel
            logging.set_verbosity(verbosity)


def fetch_file(source: str, name: str) -> str:
    """The path of one file of a Hugging Face name or a folder. It is downloaded if need be."""
    with _bars_only_with_the_log():
        file = cached_file(source, name)
    if file is None:
        raise GfnetError(f"it has no {name}")
    return file


def _trained_length(source: str) -> int | None:
    """The most tokens that a sentence-transformers model was trained to read."""
    file = cached_file(
        source,
        "sentence_bert_config.json",
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return json.loads(Path(file).read_bytes()).get("max_seq_length") if file else None


def _load(source: str) -> tuple[Any, Any, list[str]]:
    """The model, its tokenizer, and the names of the weights that its files lack."""
    # `config.json` may name a repository of code for either implementation. None asks for transformers' own.
    config = AutoConfig.from_pretrained(
        source, trust_remote_code=False, attn_implementation=None, experts_implementation=None
    )
    if getattr(config, "quantization_config", None):
        raise GfnetError("it is quantised, and would run on code from elsewhere; name the original model")
    model, report = AutoModel.from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        use_kernels=False,
        weights_only=True,
        output_loading_info=True,
    )
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, split_special_tokens=True)
    if length := _trained_length(source):  # the tokenizer is saved with it
        tokenizer.model_max_length = min(tokenizer.model_max_length, length)
    return model, tokenizer, sorted(report["missing_keys"])


def load_pretrained(source: str) -> tuple[Any, Any]:
    """The fp32 model and the tokenizer of a Hugging Face name or a folder, on the CPU."""
    try:
        with _quietly_and_without_hub_kernels():
            model, tokenizer, missing = _load(source)
    except Exception as error:  # the hub, transformers, tokenizers and safetensors share no base class
        if is_out_of_memory(error):
            raise
        raise GfnetError(f"cannot load the encoder {source}: {error}") from error
    if lacking := [key for key in missing if not key.startswith(("pooler", "decoder"))]:
        raise GfnetError(f"the encoder {source} has no weights for {lacking[0]}")
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise GfnetError(f"the encoder {source} has no tokenizer files")
    for name, weight in model.named_parameters():
        # No vector depends on a missing weight, but a hash would. And a mapped one would change along with its file.
        weight.data = torch.zeros_like(weight) if name in missing else weight.data.clone()
    for buffer in model.buffers():
        buffer.data = buffer.data.clone()
    return model, tokenizer


def save_pretrained(model: Any, tokenizer: Any, folder: Path) -> None:
    # Through accelerate this imports DeepSpeed, which logs to standard output.
    with _bars_only_with_the_log(), redirect_stdout(sys.stderr):
        model.save_pretrained(folder, save_original_format=False)
    tokenizer.save_pretrained(folder)

"""Chooses the code that runs an encoder."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import torch

from gfnet.encoders.fused import can_fuse, is_bert
from gfnet.hardware.arithmetic import AMPERE, AUTOCAST_DTYPES, arithmetic_on
from gfnet_kernels.dispatch import HAS_TRITON

# An architecture that mixes tokens outside attention, or numbers positions in its own way, would
# be silently wrong when packed. So each entry has a parity test, and all others are padded.
PACKABLE = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
# Models that were pretrained in bf16, such as T5, outgrow fp16. So `auto` keeps all but these in fp32.
FITS_FP16 = (*PACKABLE, "mpnet")
WIDEST_FLASH_HEAD = 256
TRITON_HEAD_WIDTHS = (16, 32, 64)
WIDEST_TRITON_MODEL = 2048  # a norm's program holds whole rows in its registers


class Backend(Enum):
    """All but the last read sequences that are packed end to end. The last four run transformers' own model."""

    TRITON = auto()  # our BERT layers on a CUDA device
    INT16 = auto()  # on a CPU: our BERT layers when frozen, and int16 products inside transformers' when tuned
    FLASH = auto()  # torch's flash attention for sequences of varying length
    GRID = auto()  # masked attention, on a device without flash attention
    RUNS = auto()  # on a CPU: dense attention for each run of equal lengths
    PADDED = auto()


def can_pack(settings: Mapping[str, Any]) -> bool:
    """Whether an architecture, given as in `config.json`, may read sequences end to end in one row."""
    return settings["model_type"] in PACKABLE and not settings.get("is_decoder")


def choose_arithmetic(settings: Mapping[str, Any], device: torch.device, precision: str) -> str:
    """`fp32`, `bf16`, `fp16` or `int16`: the device's choice for that `precision`, if the architecture bears it."""
    arithmetic = arithmetic_on(device, precision)
    if arithmetic == "int16" and not can_fuse(settings):
        return "fp32"
    if arithmetic == "fp16" and precision == "auto" and settings["model_type"] not in FITS_FP16:
        return "fp32"
    return arithmetic


def choose_backend(
    settings: Mapping[str, Any], device: torch.device, arithmetic: str, *, allow_triton: bool = True
) -> Backend:
    """The quickest back end that can run an encoder.

    Args:
        settings: the architecture, as in `config.json`.
        device: where the weights are.
        arithmetic: as `choose_arithmetic` gives it.
        allow_triton: false where Triton must not be used, or transformers' modules must be called.
    """
    if not can_pack(settings):
        return Backend.PADDED
    if device.type == "cpu":
        return Backend.INT16 if arithmetic == "int16" else Backend.RUNS
    if arithmetic not in AUTOCAST_DTYPES or not _is_ampere_or_newer(device):
        return Backend.GRID
    if allow_triton and HAS_TRITON and _fits_triton(settings) and _triton_works(settings, device, arithmetic):
        return Backend.TRITON
    return Backend.FLASH if _fits_flash(settings) else Backend.GRID


def _is_ampere_or_newer(device: torch.device) -> bool:
    is_nvidia = device.type == "cuda" and torch.version.hip is None
    return is_nvidia and torch.cuda.get_device_capability(device) >= AMPERE


def _head_width(settings: Mapping[str, Any]) -> int:
    if settings["model_type"] == "distilbert":
        return settings["dim"] // settings["n_heads"]
    return settings["hidden_size"] // settings["num_attention_heads"]


def _fits_triton(settings: Mapping[str, Any]) -> bool:
    return (
        is_bert(settings)
        and settings["num_hidden_layers"] > 0
        and _head_width(settings) in TRITON_HEAD_WIDTHS
        and settings["hidden_size"] <= WIDEST_TRITON_MODEL
        and settings["intermediate_size"] % 16 == 0  # every weight in a flat buffer then starts aligned
    )


def _triton_works(settings: Mapping[str, Any], device: torch.device, arithmetic: str) -> bool:
    from gfnet.encoders.triton_check import layers_work  # imports Triton and transformers' models

    sizes = (settings[name] for name in ("hidden_size", "num_attention_heads", "intermediate_size", "layer_norm_eps"))
    return layers_work(device, AUTOCAST_DTYPES[arithmetic], *sizes)


def _fits_flash(settings: Mapping[str, Any]) -> bool:
    width = _head_width(settings)
    return width % 8 == 0 and width <= WIDEST_FLASH_HEAD and torch.backends.cuda.is_flash_attention_available()

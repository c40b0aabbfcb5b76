"""Turns the `device` setting into a torch device that is known to work."""

import os

import torch

from gfnet.errors import GfnetError, first_line
from gfnet.hardware.memory import is_out_of_memory
from gfnet.hardware.nvidia import nvidia_cards, why_no_cuda
from gfnet.launch import launched, ranks_on_this_machine
from gfnet.progress import log

CPU = torch.device("cpu")

# OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """The torch device of that name, after a check that it works.

    Args:
        name: `auto`, or a name such as `cpu`, `cuda:1` or `mps`. Under a launcher, `cuda` is this rank's GPU.

    Raises:
        GfnetError: With the cause, if the device cannot be used.
    """
    if name == "auto":
        return default_device()
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise GfnetError(f"there is no device {name!r}; name one such as cpu, cuda, cuda:1 or mps") from error
    if device.type == "cpu":
        return CPU
    if device.index is not None and ranks_on_this_machine() > 1:
        raise GfnetError(f"device={device} would put every rank on one device; use {device.type} for one each")
    if device.type == "cuda" and not torch.cuda.is_available():
        raise GfnetError(f"cannot use {device}: {why_no_cuda()}")
    device = _numbered(device)
    fault = _fault_of(device)
    if fault:
        raise GfnetError(f"cannot use {device}: {fault}")
    return device


def default_device() -> torch.device:
    """This rank's GPU if there is one that works, and else the CPU. An NVIDIA card that stays idle gets a warning."""
    if torch.cuda.is_available():
        device = _numbered(torch.device("cuda"))
        fault = _fault_of(device)
        if fault is None:
            return device
        if launched():  # the other ranks may be on GPUs
            raise GfnetError(f"cannot use {device}: {fault}")
        log.warning("running on the CPU, because torch cannot use %s: %s", device, fault)
    else:
        _warn_of_idle_card()
    return CPU


def _warn_of_idle_card() -> None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the user has hidden the cards
        return
    cards = nvidia_cards()
    if cards:
        log.warning("running on the CPU, though this machine has an %s: %s", cards[0].name, why_no_cuda())


def _numbered(device: torch.device) -> torch.device:
    """The device with its index, which under a launcher is the local rank."""
    index = device.index
    if index is None and "LOCAL_RANK" in os.environ:
        index = int(os.environ["LOCAL_RANK"])
    if device.type != "cuda":
        return torch.device(device.type, index or 0)
    if index is None:
        index = torch.cuda.current_device()
    count = torch.cuda.device_count()
    if index < count:
        return torch.device("cuda", index)
    gpus = "GPU" if count == 1 else "GPUs"
    seen = f"this machine shows {count} {gpus}"
    if device.index is None:
        raise GfnetError(f"LOCAL_RANK is {index}, but {seen}; start one rank for each GPU, or set device=cpu")
    raise GfnetError(f"cannot use {device}: {seen}, numbered from 0")


def _fault_of(device: torch.device) -> str | None:
    """Why the device cannot add two numbers, as when torch was built without kernels for it. None if it can."""
    try:
        total = torch.ones(1, device=device) + 1
        total.item()  # waits for the device
    except Exception as error:  # each backend that is missing has an error of its own
        if is_out_of_memory(error):
            raise GfnetError(f"{device} is out of memory before any work; free it, or choose another device") from error
        return first_line(error)
    return None

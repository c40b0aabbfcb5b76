"""Finds NVIDIA cards without torch's help, to tell a user why torch cannot use them."""

import os
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from gfnet.errors import first_line

PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR = "0x10de"
DISPLAY_CLASS = "0x03"
OLDEST_DRIVER = {"12": 525, "13": 580}  # for each major version of CUDA
INSTALLING = "https://pytorch.org/get-started/locally"


class Card(NamedTuple):
    name: str
    driver: str | None  # its version, or None if no driver answers


@cache
def nvidia_cards() -> list[Card]:
    """Those that the driver lists or, without a driver, those on the PCI bus."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10).stdout
        rows = (line.partition(", ") for line in listing.splitlines())
        return [Card(f"NVIDIA {name.removeprefix('NVIDIA ')}", driver) for name, _, driver in rows]
    return [Card("NVIDIA card", None) for device in PCI_DEVICES.glob("*") if _is_nvidia_card(device)]


def _is_nvidia_card(device: Path) -> bool:
    with suppress(OSError):
        vendor = (device / "vendor").read_text().strip()
        return vendor == NVIDIA_VENDOR and (device / "class").read_text().startswith(DISPLAY_CLASS)
    return False


def why_no_cuda() -> str:
    """The cause and its cure, for when `torch.cuda.is_available()` is false."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA; install a build with it from {INSTALLING}"
    cards = nvidia_cards()
    if not cards:
        return "this machine has no NVIDIA card"
    driver = cards[0].driver
    if driver is None:
        return "no NVIDIA driver answers; install one, or start the container with access to the GPUs"
    needed = OLDEST_DRIVER.get(torch.version.cuda.partition(".")[0], 0)
    major = driver.partition(".")[0]
    if major.isdecimal() and int(major) < needed:
        return (
            f"this torch is built for CUDA {torch.version.cuda}, which needs driver {needed} or newer, not {driver}; "
            f"update the driver, or install a build for an older CUDA from {INSTALLING}"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"torch finds no GPU under CUDA_VISIBLE_DEVICES={visible}"
    try:
        torch.cuda.init()
    except Exception as error:  # torch raises AssertionError too
        return first_line(error)
    return "torch finds no GPU"

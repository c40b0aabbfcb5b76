"""Finds NVIDIA cards without torch's help, to tell a user why torch cannot use them."""

import os
import subprocess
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
    """An NVIDIA card in this machine."""

    name: str
    driver: str | None  # its version, or None if no driver answers


@cache
def nvidia_cards() -> list[Card]:
    """The cards that the driver lists or, without a driver, those on the PCI bus."""
    try:
        return _cards_from_driver()
    except (OSError, subprocess.SubprocessError):
        devices = PCI_DEVICES.glob("*")
        return [Card("NVIDIA card", None) for device in devices if _is_nvidia_card(device)]


def _cards_from_driver() -> list[Card]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=True, timeout=10)
    cards = []
    for line in result.stdout.splitlines():
        name, _, driver = line.partition(", ")
        model = name.removeprefix("NVIDIA ")
        cards.append(Card(f"NVIDIA {model}", driver))
    return cards


def _is_nvidia_card(device: Path) -> bool:
    try:
        vendor = (device / "vendor").read_text().strip()
        device_class = (device / "class").read_text()
    except OSError:
        return False
    return vendor == NVIDIA_VENDOR and device_class.startswith(DISPLAY_CLASS)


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
    cuda_major = torch.version.cuda.partition(".")[0]
    driver_major = driver.partition(".")[0]
    needed = OLDEST_DRIVER.get(cuda_major, 0)
    if driver_major.isdecimal() and int(driver_major) < needed:
        return (
            f"this torch is built for CUDA {torch.version.cuda}, which needs driver {needed} or newer, not {driver}; "
            f"update the driver, or install a build for an older CUDA from {INSTALLING}"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return f"torch finds no GPU under CUDA_VISIBLE_DEVICES={visible}"
    try:
        torch.cuda.init()
    except Exception as error:  # torch raises AssertionError too
        return first_line(error)
    return "torch finds no GPU"

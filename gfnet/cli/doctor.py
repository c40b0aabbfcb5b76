"""`gfnet doctor`: prints versions and devices, and checks each device's kernels against the reference."""

import platform
from argparse import Namespace
from importlib.metadata import distributions

import torch

import gfnet
from gfnet.errors import GfnetError
from gfnet.hardware import arithmetic_on, choose_device
from gfnet.hardware.arithmetic import AUTOCAST_DTYPES
from gfnet.hardware.nvidia import nvidia_cards, why_no_cuda
from gfnet_kernels import choose_implementation
from gfnet_kernels.self_check import LAYERS, share_of_tolerance

PACKAGES = ("torch", "triton", "numba", "transformers", "deepspeed")


def run(arguments: Namespace) -> None:
    """Prints the report, and fails if any kernel disagrees with its reference."""
    _print_versions()
    passed = []
    for device in _devices_to_check(arguments.device):
        passed += _check_device(device)
    if not arguments.device and not torch.cuda.is_available():
        _print_why_no_gpu()
    failures = passed.count(False)
    if failures:
        raise GfnetError(f"{failures} of {len(passed)} parity checks failed")


def _print_versions() -> None:
    installed = {package.name: package.version for package in distributions()}
    versions = [f"{name} {installed.get(name, 'not installed')}" for name in PACKAGES]
    print(f"gfnet {gfnet.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(versions))


def _print_why_no_gpu() -> None:
    cards = nvidia_cards()
    if cards:
        print(f"\nno GPU: torch cannot use the {cards[0].name}: {why_no_cuda()}")
    else:
        print("\nno NVIDIA GPU")


def _devices_to_check(name: str | None) -> list[torch.device]:
    if name:
        return [choose_device(name)]
    devices = [torch.device("cpu")]
    if torch.cuda.is_available():  # torch may count cards that its driver is too old for
        for index in range(torch.cuda.device_count()):
            devices.append(torch.device("cuda", index))
    return devices


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    if device.type != "cuda":
        return "a device without tuned kernels"
    card = torch.cuda.get_device_properties(device)
    gigabytes = card.total_memory / 2**30
    return f"{card.name}, sm_{card.major}{card.minor}, {gigabytes:.0f} GB, CUDA {torch.version.cuda}"


def _check_device(device: torch.device) -> list[bool]:
    """Prints what gfnet would use on the device, and returns whether each of its parity checks passed."""
    arithmetic = arithmetic_on(device, "auto")
    kernels = choose_implementation(device)
    print(f"\n{device}: {_describe(device)}")
    print(f"  encoders run in {arithmetic}; kernels use {kernels.name}, because {kernels.reason}")
    if kernels.name == "reference":
        return []
    dtypes = [torch.float32]
    if device.type == "cuda":
        dtypes.append(AUTOCAST_DTYPES[arithmetic])
    passed = []
    for layer in LAYERS:
        for dtype in dtypes:
            passed.append(_check_layer(layer, device, dtype))
    return passed


def _check_layer(layer: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Prints how far the layer's kernel is from the reference, and returns whether that is within the tolerance."""
    try:
        share = share_of_tolerance(layer, device, dtype)
    except Exception as error:  # a missing compiler or driver is what this command is for
        passed = False
        message = " ".join(str(error).split())
        outcome = f"FAILED: {type(error).__name__}: {message}"
    else:
        passed = share <= 1
        verdict = "ok" if passed else "WRONG"
        outcome = f"{verdict}, at {share:.0%} of the tolerance"
    dtype_name = str(dtype).removeprefix("torch.")
    print(f"  {layer}, {dtype_name}: {outcome}", flush=True)
    return passed

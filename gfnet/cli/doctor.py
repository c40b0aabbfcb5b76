"""`gfnet doctor`"""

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


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    if device.type != "cuda":
        return "a device without tuned kernels"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GB, CUDA {torch.version.cuda}"


def _check(name: str, device: torch.device, dtype: torch.dtype) -> bool:
    try:
        share = share_of_tolerance(name, device, dtype)
        outcome = f"{'ok' if share <= 1 else 'WRONG'}, at {share:.0%} of the tolerance"
    except Exception as error:  # a missing compiler or driver is what this command is for
        outcome = f"FAILED: {type(error).__name__}: {' '.join(str(error).split())}"
    print(f"  {name}, {str(dtype).removeprefix('torch.')}: {outcome}", flush=True)
    return outcome.startswith("ok")


def _report_on(device: torch.device) -> list[bool]:
    """Prints what gfnet would use there, and gives the result of each check."""
    arithmetic = arithmetic_on(device, "auto")
    choice = choose_implementation(device)
    print(f"\n{device}: {_describe(device)}")
    print(f"  encoders run in {arithmetic}; kernels use {choice.name}, because {choice.reason}")
    if choice.name == "reference":
        return []
    dtypes = [torch.float32]
    if device.type == "cuda":
        dtypes.append(AUTOCAST_DTYPES[arithmetic])
    return [_check(name, device, dtype) for name in LAYERS for dtype in dtypes]


def run(arguments: Namespace) -> None:
    installed = {package.name: package.version for package in distributions()}
    print(f"gfnet {gfnet.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {installed.get(name, 'not installed')}" for name in PACKAGES))
    devices = [torch.device("cpu"), *(torch.device("cuda", number) for number in range(torch.cuda.device_count()))]
    if arguments.device:
        devices = [choose_device(arguments.device)]
    elif not torch.cuda.is_available():  # torch may count cards that its driver is too old for
        devices = devices[:1]
    passed = [result for device in devices for result in _report_on(device)]
    if not torch.cuda.is_available() and not arguments.device:
        cards = nvidia_cards()
        print(f"\nno GPU: torch cannot use the {cards[0].name}: {why_no_cuda()}" if cards else "\nno NVIDIA GPU")
    if not all(passed):
        raise GfnetError(f"{passed.count(False)} of {len(passed)} parity checks failed")

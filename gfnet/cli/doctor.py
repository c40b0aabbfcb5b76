"""`gfnet doctor`"""

import platform
from argparse import Namespace
from importlib.metadata import distributions

import torch

import gfnet
from gfnet.errors import GfnetError
from gfnet.hardware import arithmetic_on
from gfnet_kernels import choose_implementation
from gfnet_kernels.parity import shares_of_tolerance
from gfnet_kernels.samples import attention, cell, scan

PACKAGES = ("torch", "triton", "numba", "transformers", "deepspeed")
CHECKS = {"graph attention": (attention, 256), "SwiGLU-GRU cell": (cell, 96), "bidirectional SwiGLU-GRU": (scan, 96)}


def _describe(device: torch.device) -> str:
    if device.type == "cpu":
        return f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 2**30:.0f} GB, CUDA {torch.version.cuda}"


def _check(name: str, device: torch.device, dtype: torch.dtype) -> bool:
    sample, width = CHECKS[name]
    torch.manual_seed(0)
    try:
        share = max(shares_of_tolerance(*sample(width, device, dtype)).values())
        outcome = f"{'ok' if share <= 1 else 'WRONG'}, at {share:.0%} of the tolerance"
    except Exception as error:  # a missing compiler or driver is what this command is for
        outcome = f"FAILED: {type(error).__name__}: {' '.join(str(error).split())}"
    print(f"  {name}, {str(dtype).removeprefix('torch.')}: {outcome}", flush=True)
    return outcome.startswith("ok")


def run(arguments: Namespace) -> None:
    installed = {package.name: package.version for package in distributions()}
    print(f"gfnet {gfnet.__version__}, Python {platform.python_version()}, {platform.platform()}")
    print(", ".join(f"{name} {installed.get(name, 'not installed')}" for name in PACKAGES))
    passed = []
    for device in map(torch.device, ["cpu", *(f"cuda:{number}" for number in range(torch.cuda.device_count()))]):
        arithmetic, choice = arithmetic_on(device, "auto"), choose_implementation(device)
        print(f"\n{device}: {_describe(device)}")
        print(f"  encoders run in {arithmetic}; kernels use {choice.name}, because {choice.reason}")
        dtypes = [torch.float32, *[torch.bfloat16] * (arithmetic == "bf16" and device.type == "cuda")]
        passed += [_check(name, device, dtype) for name in CHECKS for dtype in dtypes]
    if not torch.cuda.is_available():
        print("\nno GPU:", "torch finds none" if torch.version.cuda else "this build of torch has no CUDA")
    if not all(passed):
        raise GfnetError(f"{passed.count(False)} of {len(passed)} parity checks failed")

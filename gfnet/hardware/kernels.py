"""Chooses the kernels of a run. Triton's must first match the reference on the GPU at hand."""

import json
import os
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
import xxhash

import gfnet_kernels
from gfnet.caching import cache_folder
from gfnet.config import Kernels
from gfnet.distributed import Ranks
from gfnet.errors import GfnetError, first_line
from gfnet.hardware.memory import USE_THE_CPU, is_out_of_memory, memory_advice
from gfnet.progress import log
from gfnet_kernels import choose_implementation
from gfnet_kernels.self_check import LAYERS, share_of_tolerance

DEVICE_TYPES = {"triton": "cuda", "numba": "cpu"}
# If torch is set to multiply in TF32, the reference itself misses the tolerance. Triton may miss by this much more.
BESIDE_REFERENCE = 2


def choose_kernels(asked: Kernels, ranks: Ranks) -> Kernels:
    """The kernels that were asked for, except that `auto` becomes `reference` on all ranks if Triton's fail on any.

    Args:
        asked: The `kernels` setting.
        ranks: The run's processes, all of which must call this.

    Raises:
        GfnetError: If kernels that were asked for by name cannot run on the device.
    """
    device = ranks.device
    if asked in DEVICE_TYPES and DEVICE_TYPES[asked] != device.type:
        raise GfnetError(f"kernels={asked} needs a {DEVICE_TYPES[asked]} device, not {device}")
    if asked == "reference" or device.type != "cuda":
        return asked
    with memory_advice("checking the kernels", USE_THE_CPU):
        fault_by_rank = ranks.all_gather(triton_fault(device))
    faults = [fault for fault in fault_by_rank if fault]
    if not faults:
        return asked
    if asked == "triton":
        raise GfnetError(f"cannot use kernels=triton: {faults[0]}")
    if ranks.rank == 0:
        log.warning("using the reference kernels, which are slower and need more memory, because %s", faults[0])
    return "reference"


@cache
def triton_fault(device: torch.device) -> str | None:
    """Why Triton's kernels cannot be used on this GPU, if they cannot.

    A pass is remembered on disk. A failure is not, so that installing a compiler takes effect.
    """
    choice = choose_implementation(device)
    if choice.name != "triton":
        return choice.reason
    record = cache_folder() / "kernel-checks" / _digest_of_set_up(device)
    with suppress(OSError):  # without a usable cache, each process checks
        if record.exists():
            return None
    log.info("checking the Triton kernels on %s", torch.cuda.get_device_name(device))
    for layer in LAYERS:
        fault = _fault_of(layer, device)
        if fault:
            return fault
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        record.parent.mkdir(exist_ok=True)
        record.touch()
    return None


def _fault_of(layer: str, device: torch.device) -> str | None:
    """Why Triton's kernel for the layer fails its check against the reference, or None if it passes."""
    try:
        share = share_of_tolerance(layer, device)
    except Exception as error:  # Triton, its compilers and the driver share no base class
        if is_out_of_memory(error):
            raise
        return f"Triton cannot run {layer} here: {first_line(error)}"
    if share <= 1:
        return None
    reference_share = share_of_tolerance(layer, device, implementation="reference")
    if share <= BESIDE_REFERENCE * reference_share:
        return None
    return f"Triton's {layer} disagrees with the reference, by {share:.3g} times the tolerance"


def _digest_of_set_up(device: torch.device) -> str:
    """A hash of what a check's result depends on: the kind of card, the libraries, the C compiler and the kernels."""
    import triton

    compiler = shutil.which(os.environ.get("CC") or "gcc") or shutil.which("clang")
    facts = [
        torch.cuda.get_device_name(device),
        torch.cuda.get_device_capability(device),
        torch.__version__,
        triton.__version__,
        compiler,
    ]
    digest = xxhash.xxh3_128(json.dumps(facts).encode())
    package = Path(gfnet_kernels.__file__).parent
    files = [*package.rglob("*.py"), *package.glob("*.json")]
    for file in sorted(files):
        digest.update(file.read_bytes())
    return digest.hexdigest()

"""Checks each layer against the fp64 reference on a small sample, at the widths that gfnet uses by default."""

import torch

from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.launching import check_both_paths
from gfnet_kernels.parity import shares_of_tolerance
from gfnet_kernels.samples import attention, cell, scan

LAYERS = {"graph attention": (attention, 256), "SwiGLU-GRU cell": (cell, 96), "bidirectional SwiGLU-GRU": (scan, 96)}


def share_of_tolerance(
    layer: str,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    implementation: Implementation | None = None,
) -> float:
    """The worst error of the layer's output and gradients over its limit, so that 1 or less passes.

    The caller's random state, autocast and gradient mode neither matter nor change.
    """
    sample, width = LAYERS[layer]
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)  # a seed reaches them all
    with (
        torch.random.fork_rng(gpus, device_type="cuda"),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        torch.manual_seed(0)
        case = sample(width, device, dtype, implementation=implementation)
        return check_both_paths(lambda: max(shares_of_tolerance(*case).values()))

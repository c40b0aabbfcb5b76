"""Moves a batch from the host to a device in one copy that does not block."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

ALIGNMENT = 64  # bytes; Triton compiles a kernel again for a pointer that is not a multiple of 16


def to_device(batch: Any, device: torch.device) -> Any:
    """The same batch, with each NumPy array as a tensor on the device.

    Args:
        batch: arrays in any nesting of named tuples, tuples, lists and dicts. Other values stay as they are.
        device: on a CPU, the tensors share the arrays' memory.
    """
    leaves, structure = tree_flatten(batch)
    arrays = {number: leaf for number, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}
    tensors = [torch.from_numpy(array) for array in arrays.values()]
    if device.type == "cuda":
        tensors = _through_one_buffer(tensors, device)
    elif device.type != "cpu":
        tensors = [tensor.to(device) for tensor in tensors]
    for number, tensor in zip(arrays, tensors, strict=True):
        leaves[number] = tensor
    return tree_unflatten(leaves, structure)


def _through_one_buffer(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    """Lays the tensors end to end in pinned memory, copies that, and cuts the copy up again."""
    starts = [0]
    for tensor in tensors:
        starts.append(starts[-1] + -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT)

    pinned = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=True)
    host_bytes = pinned.numpy()
    for tensor, start in zip(tensors, starts, strict=False):
        array = tensor.numpy()
        host_bytes[start : start + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array

    copied = pinned.to(device, non_blocking=True)
    return [
        copied[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        for tensor, start in zip(tensors, starts, strict=False)
    ]

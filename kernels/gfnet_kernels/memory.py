"""Tensors as the CPU kernels read and write them."""

import ctypes
import mmap

import torch
from torch import Tensor

HUGE_PAGE = 2**21
_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def addresses_of(*tensors: Tensor) -> tuple[int, ...]:
    return tuple(tensor.data_ptr() for tensor in tensors)


def empty(*shape: int) -> Tensor:
    """An fp32 tensor on huge pages where Linux offers them. Faulting small pages in can cost as much as the kernel."""
    tensor = torch.empty(shape, dtype=torch.float32, device="cpu")
    if _madvise is not None and tensor.nbytes >= 2 * HUGE_PAGE:
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        start = ctypes.c_void_p(tensor.data_ptr() + skipped)
        size = ctypes.c_size_t(tensor.nbytes - skipped)
        _madvise(start, size, mmap.MADV_HUGEPAGE)
    return tensor

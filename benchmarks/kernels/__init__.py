"""Microbenchmarks of `gfnet_kernels`. Only `prepare` needs gfnet itself, or a corpus."""

import os

# Huge pages, which torch leaves off, make the CPU peers up to twice as fast.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

"""Microbenchmarks of `gfnet_kernels`. Only `prepare` needs gfnet itself, or a corpus."""

"""The document–keyword graph and its sampler."""

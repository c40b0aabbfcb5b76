"""The document–keyword graph and its sampler, and each document's word and sentence graphs."""

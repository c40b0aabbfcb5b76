"""Texts to vectors: windows, packing, pooling and the vector cache."""

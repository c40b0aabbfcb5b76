"""The SwiGLU-GRU: one step of the cell, and a scan over packed sequences in one or both directions."""

"""A BERT layer on x86 CPUs: int16 matrix products, attention over packed sequences, and both fused."""

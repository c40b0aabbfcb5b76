"""A BERT layer on packed sequences: in int16 on x86 CPUs, and in 16-bit floats with Triton on CUDA devices."""

"""All three microbenchmarks with their usual cases. On a GPU that is quicker than one after another."""

from benchmarks.kernels.running import run_benchmarks

if __name__ == "__main__":
    run_benchmarks(__doc__, "cell", "scan", "attention")  # the last case needs the whole GPU's memory

# The `fast` results in docs/benchmarks.md: the defaults, for every corpus.
preset: fast
seed: 0

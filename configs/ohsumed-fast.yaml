# The ohsumed result in docs/benchmarks.md.
preset: fast
seed: 0

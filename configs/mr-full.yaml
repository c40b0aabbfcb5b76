# The mr result in docs/benchmarks.md.
preset: full
zero: 2
seed: 0

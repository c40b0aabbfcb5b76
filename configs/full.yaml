# The base-size `full` result in docs/benchmarks.md: the preset as it stands.
preset: full
seed: 0

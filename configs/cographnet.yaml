# The `cographnet` results in docs/benchmarks.md: the preset as it stands.
preset: cographnet
seed: 0

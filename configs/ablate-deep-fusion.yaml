# The deep fusion ablations in docs/benchmarks.md: the GAT alone, on the frozen `fast` encoders.
preset: fast
views: [corpus]
corpus:
  voters: 0

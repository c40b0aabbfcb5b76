# The `full` result on mr in docs/benchmarks.md.
preset: full
zero: 2
seed: 0
views: [encoder, corpus, lexical]
corpus:
  places: false
  voters: 0

# The `deep-fusion` results in docs/benchmarks.md: the two small encoders, for the first 3 of the paper's 60 epochs.
preset: deep-fusion
encoders: [sentence-transformers/all-MiniLM-L6-v2, intfloat/e5-small-v2]
seed: 0
tuning:
  epochs: 3

# The `deep-fusion` results in docs/benchmarks.md: the preset on the two small encoders, with the paper's whole schedule.
preset: deep-fusion
encoders: [sentence-transformers/all-MiniLM-L6-v2, intfloat/e5-small-v2]
seed: 0

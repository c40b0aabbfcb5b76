# CoGraphNet's ablations in docs/benchmarks.md: its two views alone, on the `fast` encoders.
preset: fast
views: [word, sentence]
word: {steps: 2}

# For CoGraphNet's ablations with `gfnet compare`: its two views alone, on the `fast` encoders.
preset: fast
views: [word, sentence]
word: {steps: 2}

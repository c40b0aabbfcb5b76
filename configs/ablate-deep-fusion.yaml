# For the deep fusion paper's ablations with `gfnet compare`: the GAT alone, on the frozen `fast` encoders.
preset: fast
views: [corpus]
corpus:
  voters: 0

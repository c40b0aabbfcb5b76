"""The figures of `docs/benchmarks.md`: the experiments, the file of their results, and the page's tables."""

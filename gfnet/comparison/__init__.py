"""Baselines and ablations beside a model, on the same test rows."""

"""Fitting a model, in one process or on many ranks."""

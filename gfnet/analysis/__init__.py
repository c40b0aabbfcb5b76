"""Scores of a fitted model."""

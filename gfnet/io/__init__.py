"""Reads users' files and Python objects as a corpus."""

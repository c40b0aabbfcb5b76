"""What is counted and built from texts before any network runs. Nothing here imports torch."""

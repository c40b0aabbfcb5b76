"""The fitted model, and its folder."""

"""Text classification with pretrained encoders and graph attention."""

__version__ = "0.1.0"

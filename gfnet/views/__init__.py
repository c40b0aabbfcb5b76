"""The views, each of which turns a document into class logits. Importing a view's file registers it."""

from gfnet.views import corpus, encoder, kernel, lexical, names, neighbours, sentence, word
from gfnet.views.registry import VIEWS, register_view

__all__ = [
    "VIEWS",
    "corpus",
    "encoder",
    "kernel",
    "lexical",
    "names",
    "neighbours",
    "register_view",
    "sentence",
    "word",
]

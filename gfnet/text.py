"""Keeps users' text from acting on what displays it, or from holding up what reads it."""

import re
import unicodedata

import regex

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
# No language stacks more than 30 marks (Unicode's annex 15), and normalising a run takes time quadratic in its length.
TOO_MANY_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def inert(cell: str) -> str:
    """A spreadsheet takes a cell that starts with an apostrophe as text, and not as a formula."""
    return f"'{cell}" if FORMULA.match(cell) and not NUMBER.fullmatch(cell) else cell


def folded(text: str) -> str:
    """In one form for all that differ only in letter case or in how Unicode composes them."""
    return unicodedata.normalize("NFKC", TOO_MANY_MARKS.sub(r"\1", text) if len(text) > 30 else text).casefold()

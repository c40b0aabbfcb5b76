"""Keeps users' text from acting on what displays it, or from holding up what reads it."""

import re
import unicodedata

import regex

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?")
# No language stacks more than 30 marks (Unicode's annex 15), and normalising a run takes time quadratic in its length.
MOST_MARKS = 30
MARK = r"[\p{M}\uff9e\uff9f]"
TOO_MANY_MARKS = regex.compile(f"({MARK}{{{MOST_MARKS}}}){MARK}+")


def printable(text: str) -> str:
    """The text with its control characters spelt out as Python escapes them, since a terminal would obey them."""
    shown = []
    for character in text:
        if character.isprintable():
            shown.append(character)
        else:
            shown.append(character.encode("unicode_escape").decode())
    return "".join(shown)


def inert(cell: str) -> str:
    """The cell with an apostrophe in front if a spreadsheet would run it as a formula.

    Example:
        >>> inert("=1+1"), inert("-2.5")
        ("'=1+1", '-2.5')
    """
    if FORMULA.match(cell) and not NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def folded(text: str) -> str:
    """The text in one form for all that differ only in letter case or in how Unicode composes them."""
    if len(text) > MOST_MARKS:
        text = TOO_MANY_MARKS.sub(r"\1", text)
    return unicodedata.normalize("NFKC", text).casefold()

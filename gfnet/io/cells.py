"""Values, from a table or from a Python caller, as strings."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from gfnet.errors import GfnetError

MAX_CHARACTERS = 10_000_000
NOT_TEXTS = (list, tuple, dict, bytes)


def as_text(value: Any) -> str:
    """The value as a string without surrounding spaces. None and NaN are empty.

    Example:
        >>> [as_text(value) for value in (" good ", 2.0, 2.5, None)]
        ['good', '2', '2.5', '']
    """
    if value is None:
        return ""
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if value.is_integer():  # a column of whole numbers with blanks is often stored as floats
            value = int(value)
    text = str(value).strip()
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()  # JSON can hold half an emoji


def as_texts(values: Iterable[Any], where: str, first_row: int = 1) -> list[str]:
    """Each value as a string. Refuses a collection, and a text past the limit.

    Args:
        values: A column's cells.
        where: Names the column in an error, as in "column 'text' in reviews.csv".
        first_row: The first cell's number in an error.
    """
    return list(_checked_texts(values, where, first_row))


def as_names(values: Iterable[Any], where: str) -> list[str]:
    """As `as_texts`, for values that repeat. Equal ones are one object, so a row costs only a pointer."""
    return list(map(sys.intern, _checked_texts(values, where, first_row=1)))


def _checked_texts(values: Iterable[Any], where: str, first_row: int) -> Iterator[str]:
    for row, value in enumerate(values, first_row):
        if isinstance(value, NOT_TEXTS):
            raise GfnetError(f"row {row} of {where} holds a {type(value).__name__}; expected a single text")
        text = as_text(value)
        if len(text) > MAX_CHARACTERS:
            raise GfnetError(f"row {row} of {where} is longer than the limit of {MAX_CHARACTERS:,} characters")
        yield text

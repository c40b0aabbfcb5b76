"""A text a line, with or without fastText's labels. A blank line is an empty text, so that rows match lines."""

import re

from gfnet.corpus.formats.table import Table

LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def is_fasttext(text: str) -> bool:
    """Whether most of the first lines hold a label, and no header names columns for them."""
    lines = [line for line in text[: 2**20].split("\n", 20)[:20] if line.strip()]
    return (
        2 * sum(bool(LABEL.search(line)) for line in lines) > len(lines)
        and not any('"' in label or ("," in label[:-1]) for line in lines for label in LABEL.findall(line))
        and (bool(LABEL.search(lines[0])) or "\t" not in lines[0])
    )


def read_lines(source: str, text: str) -> Table:
    return Table.of(source, {"text": _lines(text)})


def read_fasttext(source: str, text: str) -> Table:
    lines = _lines(text.rstrip())
    labels = [[name.removesuffix(",") for name in LABEL.findall(line)] or None for line in lines]
    return Table.of(source, {"text": [LABEL.sub("", line) for line in lines], "label": labels})

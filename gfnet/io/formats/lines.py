"""A text a line, with or without labels. A blank line is an empty text, so that rows match lines."""

import re

from gfnet.errors import GfnetError
from gfnet.io.formats.table import Table

LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
JOINED_LABEL = re.compile(r"(__label__[^\s,]++),(?=__label__)")
FIELD = re.compile(r"(\{text\}|\{label\})")


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def is_fasttext(text: str) -> bool:
    """Whether most of the first lines hold a label, and no header names columns for them."""
    lines = [line for line in JOINED_LABEL.sub(r"\1 ", text[: 2**20]).split("\n", 20)[:20] if line.strip()]
    return (
        2 * sum(bool(LABEL.search(line)) for line in lines) > len(lines)
        and not any('"' in label or ("," in label[:-1]) for line in lines for label in LABEL.findall(line))
        and (bool(LABEL.search(lines[0])) or "\t" not in lines[0])
    )


def read_lines(source: str, text: str) -> Table:
    return Table.of(source, {"text": _lines(text)})


def read_fasttext(source: str, text: str) -> Table:
    lines = _lines(JOINED_LABEL.sub(r"\1 ", text).rstrip())
    labels = [[name.removesuffix(",") for name in LABEL.findall(line)] or None for line in lines]
    return Table.of(source, {"text": [LABEL.sub("", line) for line in lines], "label": labels})


def read_formatted_lines(source: str, text: str, line_format: str) -> Table:
    """Lines such as `{label} {text}`. Where the separator occurs more than once, the text gets the rest."""
    pieces = FIELD.split(line_format.replace("\\t", "\t"))
    if sorted(pieces[1::2]) != ["{label}", "{text}"] or not pieces[2]:
        raise GfnetError("--line-format needs {label} and {text}, once each and apart, as in '{label} {text}'")
    before, first, separator, _, after = pieces
    texts, labels = [], []
    for number, line in enumerate(_lines(text.rstrip("\n")), 1):
        inner = line.strip(" ").removeprefix(before).removesuffix(after)
        if first == "{label}":
            label, found, own_text = inner.partition(separator)
        else:
            own_text, found, label = inner.rpartition(separator)
        is_framed = line.lstrip(" ").startswith(before) and line.rstrip(" ").endswith(after)
        if line.strip() and not (found and is_framed):
            raise GfnetError(f"{source}: line {number} does not have the form {line_format!r}")
        texts.append(own_text)
        labels.append(label)
    return Table.of(source, {"text": texts, "label": labels})

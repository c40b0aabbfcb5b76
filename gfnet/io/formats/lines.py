"""A text a line, with or without labels. A blank line is an empty text, so that rows match lines.

Each reader takes `source`, which names the file in messages, and the file's whole `text`.
"""

import re

from gfnet.errors import GfnetError
from gfnet.io.formats.table import Table

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)[ \t]*")
COMMA_BETWEEN_LABELS = re.compile(r"(__label__[^\s,]++),(?=__label__)")
PLACEHOLDER = re.compile(r"(\{text\}|\{label\})")
SAMPLE_CHARACTERS = 2**20
LINES_SAMPLED = 20


def read_lines(source: str, text: str) -> Table:
    """Reads each line as a text without a label."""
    return Table.of(source, {"text": _split_lines(text)})


def is_fasttext(text: str) -> bool:
    """Whether most of the first lines hold a `__label__`, and do not look like a table's rows."""
    sample = _space_out_labels(text[:SAMPLE_CHARACTERS])
    first_lines = sample.split("\n", LINES_SAMPLED)[:LINES_SAMPLED]
    lines = [line for line in first_lines if line.strip()]
    labelled = [line for line in lines if FASTTEXT_LABEL.search(line)]
    if len(labelled) <= len(lines) / 2:
        return False
    for label in FASTTEXT_LABEL.findall("\n".join(labelled)):
        if '"' in label or "," in label[:-1]:  # it runs on into the next cell
            return False
    has_header = "\t" in lines[0] and not FASTTEXT_LABEL.search(lines[0])
    return not has_header


def read_fasttext(source: str, text: str) -> Table:
    """Reads lines such as `__label__pos A moving film`. The labels may be several, and stand anywhere."""
    texts = []
    labels = []
    for line in _split_lines(_space_out_labels(text).rstrip()):
        names = [name.removesuffix(",") for name in FASTTEXT_LABEL.findall(line)]
        labels.append(names or None)
        texts.append(FASTTEXT_LABEL.sub("", line))
    return Table.of(source, {"text": texts, "label": labels})


def read_formatted_lines(source: str, text: str, line_format: str) -> Table:
    """Reads lines of a form such as `{label} {text}`. Any further separators belong to the text."""
    prefix, separator, suffix, label_comes_first = _parse_line_format(line_format)
    texts = []
    labels = []
    for number, line in enumerate(_split_lines(text.rstrip("\n")), 1):
        inner = line.strip(" ").removeprefix(prefix).removesuffix(suffix)
        if label_comes_first:
            label, found_separator, row_text = inner.partition(separator)
        else:
            row_text, found_separator, label = inner.rpartition(separator)
        has_prefix = line.lstrip(" ").startswith(prefix)
        has_suffix = line.rstrip(" ").endswith(suffix)
        has_the_form = has_prefix and found_separator and has_suffix
        if line.strip() and not has_the_form:
            raise GfnetError(f"{source}: line {number} does not have the form {line_format!r}")
        texts.append(row_text)
        labels.append(label)
    return Table.of(source, {"text": texts, "label": labels})


def _parse_line_format(line_format: str) -> tuple[str, str, str, bool]:
    """What stands before, between and after the two placeholders, and whether the label comes first."""
    pieces = PLACEHOLDER.split(line_format.replace("\\t", "\t"))
    if len(pieces) == 5:
        prefix, first, separator, second, suffix = pieces
        if separator and first != second:
            return prefix, separator, suffix, first == "{label}"
    raise GfnetError("--line-format needs {label} and {text}, once each and apart, as in '{label} {text}'")


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _space_out_labels(text: str) -> str:
    return COMMA_BETWEEN_LABELS.sub(r"\1 ", text)

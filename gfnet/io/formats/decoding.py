"""Bytes to text."""

import codecs
from collections.abc import Mapping

from gfnet.errors import GfnetError
from gfnet.progress import log

BYTE_ORDER_MARK = "\ufeff"


def decode(source: str, data: bytes, encoding: str | None, first_line: int = 1) -> str:
    """The text of a file, with a line feed for every kind of line ending.

    Args:
        source: Names the file in messages.
        data: The file's bytes.
        encoding: Their encoding. With None it is UTF-8 if they are valid as that, and else what chardet finds.
        first_line: The line on which the bytes start, if they are a later part of a file whose encoding is given.
    """
    if encoding:
        return _normalise_lines(_decode_as(source, data, encoding, first_line))
    return decode_files(source, {source: data}, encoding)[0]


def decode_files(source: str, files: Mapping[str, bytes], encoding: str | None) -> list[str]:
    """The text of each file. Those that are not UTF-8 share one encoding, since a short file tells too little.

    Args:
        source: Names the files together in messages.
        files: Each file's bytes under its name.
        encoding: As for `decode`.
    """
    texts = {}
    undecoded = {}
    for name, data in files.items():
        text = None if encoding else _try_utf8(name, data)
        if text is None:
            undecoded[name] = data
        else:
            texts[name] = text
    if undecoded:
        encoding = encoding or _detect_encoding(source, b"".join(undecoded.values()))
        for name, data in undecoded.items():
            texts[name] = _decode_as(name, data, encoding)
    return [_normalise_lines(texts[name]) for name in files]


def _try_utf8(name: str, data: bytes) -> str | None:
    """None if the file is in another encoding. Damaged UTF-8 is refused: a detector would take it for another."""
    if b"\0" in data[:4]:  # UTF-16 without its mark
        return None
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        if data.startswith(codecs.BOM_UTF8) or _is_mostly_utf8(data):
            raise _invalid_line(name, data, "UTF-8", error.start) from error
        return None


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether the valid characters beyond ASCII are at least as many as the faults."""
    valid = data.decode(errors="ignore")
    ascii_count = len(valid.encode("ascii", errors="ignore"))
    fault_count = len(data.decode(errors="replace")) - len(valid)
    return len(valid) - ascii_count >= fault_count


def _detect_encoding(source: str, data: bytes) -> str:
    import chardet

    detected = chardet.detect(
        data,
        max_bytes=len(data),
        prefer_superset=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=["iso8859-15"],
    )
    encoding = detected["encoding"]
    if encoding is None:
        raise GfnetError(f"cannot decode {source}; if it is text, name its encoding with --encoding")
    log.info("%s: decoded as %s", source, encoding)
    return encoding


def _decode_as(name: str, data: bytes, encoding: str, first_line: int = 1) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _invalid_line(name, data, encoding, error.start, first_line) from error
    except (LookupError, UnicodeError) as error:
        raise GfnetError(f"cannot decode {name}: {error}") from error


def _invalid_line(name: str, data: bytes, encoding: str, offset: int, first_line: int = 1) -> GfnetError:
    """The error that names the line of the byte at `offset`."""
    before = data[:offset].decode(encoding, errors="ignore")
    line = first_line + _normalise_lines(before).count("\n")
    advice = "mend it, or name the file's encoding with --encoding"
    return GfnetError(f"{name}: line {line} is not valid {encoding}; {advice}")


def _normalise_lines(text: str) -> str:
    """Ends lines with a line feed, and drops byte-order marks. Files joined end to end have one where each began."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.removeprefix(BYTE_ORDER_MARK)
    return text.replace(f"\n{BYTE_ORDER_MARK}", "\n")

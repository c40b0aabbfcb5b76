"""Bytes to text."""

import codecs
from collections.abc import Mapping
from contextlib import suppress

from gfnet.errors import GfnetError
from gfnet.progress import log

BYTE_ORDER_MARK = "\ufeff"


def decode(source: str, data: bytes, encoding: str | None) -> str:
    """The text of a file, with a line feed for every kind of line ending."""
    return decode_files(source, {source: data}, encoding)[0]


def decode_files(source: str, files: Mapping[str, bytes], encoding: str | None) -> list[str]:
    """The text of each named file. Those that are not UTF-8 share one encoding, since a short file tells too little."""
    texts = (
        {} if encoding else {name: text for name, data in files.items() if (text := _as_utf8(name, data)) is not None}
    )
    others = {name: data for name, data in files.items() if name not in texts}
    if others:
        encoding = encoding or _detect(source, b"".join(others.values()))
        texts |= {name: _decode_as(name, data, encoding) for name, data in others.items()}
    return [_tidied(texts[name]) for name in files]


def _as_utf8(name: str, data: bytes) -> str | None:
    """None if the file is in another encoding. Damaged UTF-8 is refused: a detector would take it for another."""
    if b"\0" in data[:4]:  # UTF-16 without its mark
        return None
    with suppress(UnicodeDecodeError):
        return data.decode()
    sound = data.decode(errors="ignore")
    beyond_ascii = len(sound) - len(sound.encode("ascii", errors="ignore"))
    faults = len(data.decode(errors="replace")) - len(sound)
    if beyond_ascii >= faults or data.startswith(codecs.BOM_UTF8):
        _decode_as(name, data, "UTF-8")
    return None


def _detect(source: str, data: bytes) -> str:
    import chardet

    encoding = chardet.detect(
        data,
        max_bytes=len(data),
        prefer_superset=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
        exclude_encodings=["iso8859-15"],
    )["encoding"]
    if encoding is None:
        raise GfnetError(f"cannot decode {source}; if it is text, name its encoding with --encoding")
    log.info("%s: decoded as %s", source, encoding)
    return encoding


def _decode_as(name: str, data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = 1 + _tidied(data[: error.start].decode(encoding, errors="ignore")).count("\n")
        raise GfnetError(
            f"{name}: line {line} is not valid {encoding}; mend it, or name the file's encoding with --encoding"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise GfnetError(f"cannot decode {name}: {error}") from error


def _tidied(text: str) -> str:
    """Files that were joined end to end have a byte-order mark where each began."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.removeprefix(BYTE_ORDER_MARK).replace(f"\n{BYTE_ORDER_MARK}", "\n")

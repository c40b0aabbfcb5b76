"""Bytes to text."""

import io

import charset_normalizer

from gfnet.errors import GfnetError
from gfnet.progress import log

# Left open, the detector reads real Windows-1252 files as Windows-1250.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]


def decode(source: str, data: bytes, encoding: str | None) -> str:
    """Every line ends in a line feed."""
    if encoding:
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise GfnetError(f"cannot decode {source}: {error}") from error
    else:
        match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, preemptive_behaviour=False).best()
        if match is None:
            raise GfnetError(f"cannot decode {source}; if it is text, name its encoding with --encoding")
        if match.encoding != "utf_8":
            log.info("%s: decoded as %s", source, match.encoding)
        text = str(match)
    return io.StringIO(text, newline=None).read()

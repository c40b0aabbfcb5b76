"""`gfnet predict`"""

import json
import math
import sys
from argparse import Namespace
from contextlib import nullcontext
from typing import Any

from gfnet.cli.inputs import check_output, read_data

OWN_KEYS = ("label", "probability")
# JSON allows these inside a string, but many line readers split on them.
LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _line(record: dict[str, Any]) -> bytes:
    record = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in record.items()}
    line = json.dumps(record, ensure_ascii=False, default=str).translate(LINE_BREAKS)
    return line.encode(errors="backslashreplace") + b"\n"


def run(arguments: Namespace) -> None:
    if arguments.output:
        check_output(arguments.output, arguments.data)
    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep, split="test")
    kept = {f"input_{name}" if name in OWN_KEYS else name: column for name, column in corpus.kept.items()}

    from gfnet.model.folder import load_model

    model = load_model(arguments.model)
    probabilities = model.probabilities(corpus.texts)
    with arguments.output.open("wb") if arguments.output else nullcontext(sys.stdout.buffer) as output:
        for row, chances in enumerate(probabilities):
            answer = dict(zip(OWN_KEYS, (model.classes[chances.argmax()], round(chances.max(), 6)), strict=True))
            output.write(_line({name: column[row] for name, column in kept.items()} | answer))

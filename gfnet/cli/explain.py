"""`gfnet explain`"""

import json
import os
import sys
import textwrap
from argparse import Namespace
from dataclasses import asdict

from gfnet.analysis.explain import Evidence, Explanation, explain
from gfnet.cli.files import check_output, replacing
from gfnet.cli.inputs import read_model
from gfnet.io.formats.decoding import decode
from gfnet.io.formats.sources import STANDARD_INPUT
from gfnet.text import printable

FOR, AGAINST = (153, 117, 75), (223, 215, 208)  # a terminal's blues and oranges, from faint to strong
KEY = "A score is the fall in log-odds when the word or sentence is deleted."
FAINTEST = 0.1


def _coloured(piece: str, shade: float) -> str:
    shown = "\n".join(map(printable, piece.expandtabs().split("\n")))
    if abs(shade) < FAINTEST:
        return shown
    return f"\x1b[30;48;5;{(FOR if shade > 0 else AGAINST)[min(2, int(3 * abs(shade)))]}m{shown}\x1b[0m"


def _scored(items: list[Evidence]) -> str:
    return (
        ", ".join(f"{textwrap.shorten(item.text, 90, placeholder='…')} {item.score:+.2f}" for item in items) or "none"
    )


def _describe(explanation: Explanation, colour: bool) -> str:
    facts = {"for": _scored(explanation.strongest(1)), "against": _scored(explanation.strongest(-1))}
    if len(sentences := explanation.sentences) > 1:
        facts["sentence most for"] = _scored([own for own in sentences[:1] if own.score > 0])
        facts["sentence most against"] = _scored([own for own in sentences[-1:] if own.score < 0])
    facts["salient, for any class"] = ", ".join(explanation.salient())
    facts["keywords attended to"] = ", ".join(f"{word} {weight:.0%}" for word, weight in explanation.keywords.items())
    facts["each view's share"] = ", ".join(f"{name} {share:+.2f}" for name, share in explanation.views.items())
    text = "".join(_coloured(piece, shade * colour) for piece, shade in explanation.shaded())
    lines = "\n".join(f"{name:<24}{printable(fact)}" for name, fact in facts.items() if fact)
    heading = f"{printable(explanation.label)}: {explanation.probability:.1%}"
    return f"{heading}\n\n{text.strip()}\n\n{lines}\n\n{KEY}"


def run(arguments: Namespace) -> None:
    if arguments.html:
        check_output(arguments.html, arguments.text if arguments.text == STANDARD_INPUT else None, arguments.model)
    text = arguments.text
    if text == STANDARD_INPUT:
        text = decode("standard input", sys.stdin.buffer.read(), arguments.encoding)
    explanation = explain(read_model(arguments), text, arguments.label)
    if arguments.html:
        from gfnet.analysis.pages import render

        with replacing(arguments.html) as file:
            file.write(render("explanation", explanation=explanation))
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    print(json.dumps(asdict(explanation), indent=2) if arguments.json else _describe(explanation, colour))

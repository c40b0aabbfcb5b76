"""`gfnet explain`: shows which words and sentences of a text speak for a class, and against it."""

import json
import os
import sys
import textwrap
from argparse import Namespace
from dataclasses import asdict

from gfnet.analysis.explain import Evidence, Explanation, explain
from gfnet.cli.files import atomic_write, check_output
from gfnet.cli.inputs import read_model
from gfnet.io.formats.decoding import decode
from gfnet.io.formats.sources import STANDARD_INPUT
from gfnet.text import printable

# Backgrounds among a terminal's 256 colours, from faint to strong.
BLUES = (153, 117, 75)
ORANGES = (223, 215, 208)
FAINTEST_SHADE = 0.1
EVIDENCE_WIDTH = 90  # characters
LEGEND = "A score is the fall in log-odds when the word or sentence is deleted."


def run(arguments: Namespace) -> None:
    """Prints the explanation of one text, and with `--html` also writes it as a page."""
    text = arguments.text
    source = STANDARD_INPUT if text == STANDARD_INPUT else None
    if arguments.html:
        check_output(arguments.html, source, arguments.model)
    if source == STANDARD_INPUT:
        text = decode("standard input", sys.stdin.buffer.read(), arguments.encoding)

    model = read_model(arguments)
    explanation = explain(model, text, arguments.label)
    if arguments.html:
        from gfnet.analysis.pages import render

        with atomic_write(arguments.html) as file:
            file.write(render("explanation", explanation=explanation))
    if arguments.json:
        print(json.dumps(asdict(explanation), indent=2))
    else:
        use_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        print(_describe(explanation, use_colour))


def _describe(explanation: Explanation, use_colour: bool) -> str:
    heading = f"{printable(explanation.label)}: {explanation.probability:.1%}"
    text = ""
    for piece, shade in explanation.shaded():
        shown = _printable_lines(piece)
        text += _highlight(shown, shade) if use_colour else shown
    facts = _facts(explanation)
    lines = [f"{name:<24}{printable(fact)}" for name, fact in facts.items() if fact]
    return "\n\n".join([heading, text.strip(), "\n".join(lines), LEGEND])


def _facts(explanation: Explanation) -> dict[str, str]:
    """The lines below the text, by their captions."""
    facts = {
        "for": _list_evidence(explanation.strongest(1)),
        "against": _list_evidence(explanation.strongest(-1)),
    }
    if len(explanation.sentences) > 1:
        highest = explanation.sentences[0]
        lowest = explanation.sentences[-1]
        facts["sentence most for"] = _list_evidence([highest] if highest.score > 0 else [])
        facts["sentence most against"] = _list_evidence([lowest] if lowest.score < 0 else [])
    keywords = [f"{word} {weight:.0%}" for word, weight in explanation.keywords.items()]
    shares = [f"{view} {share:+.2f}" for view, share in explanation.views.items()]
    facts["salient, for any class"] = ", ".join(explanation.salient())
    facts["keywords attended to"] = ", ".join(keywords)
    facts["each view's share"] = ", ".join(shares)
    return facts


def _list_evidence(evidence: list[Evidence]) -> str:
    entries = []
    for item in evidence:
        text = textwrap.shorten(item.text, EVIDENCE_WIDTH, placeholder="…")
        entries.append(f"{text} {item.score:+.2f}")
    return ", ".join(entries) or "none"


def _printable_lines(text: str) -> str:
    """Spells out control characters, but keeps the line breaks."""
    lines = text.expandtabs().split("\n")
    return "\n".join(printable(line) for line in lines)


def _highlight(text: str, shade: float) -> str:
    """Puts the text on blue for a shade up to 1, or on orange for one down to −1."""
    strength = abs(shade)
    if strength < FAINTEST_SHADE:
        return text
    colours = BLUES if shade > 0 else ORANGES
    level = min(int(strength * len(colours)), len(colours) - 1)
    return f"\x1b[30;48;5;{colours[level]}m{text}\x1b[0m"

"""`gfnet inspect`: counts a corpus's classes, blanks and duplicates, and forecasts its training."""

import json
from argparse import Namespace
from typing import Any

from gfnet.cli.inputs import read_config, read_data
from gfnet.data.language import localise
from gfnet.text import printable

CLASSES_SHOWN = 30
SMALLEST_CLASSES_SHOWN = 5  # among those, when there are more
LONGEST_IN_MINUTES = 90
LANGUAGES = {"en": "English", "zh": "Chinese", "other": "other, or mixed"}


def run(arguments: Namespace) -> None:
    """Prints the survey of the corpus. It need not have labels."""
    config = read_config(arguments)
    corpus = read_data(arguments, arguments.data, labels=None)

    from gfnet.analysis.survey import survey
    from gfnet.training.estimate import estimate

    findings = survey(corpus)
    config = localise(config, corpus.texts)
    findings["estimate"] = estimate(corpus, config)
    if arguments.json:
        print(json.dumps(findings, indent=2))
    else:
        print(_describe(findings))


def _describe(findings: dict[str, Any]) -> str:
    words = findings["words"]
    forecast = findings["estimate"]
    facts = {
        "rows": f"{findings['rows']:,}",
        "classes": _describe_classes(findings),
        "blank labels": _describe_blanks(findings["unlabelled"]),
        "empty texts": f"{findings['empty_texts']:,}",
        "duplicates": f"{findings['duplicates']:,}",
        "texts with two labels": _describe_conflicts(findings),
        "labels that look alike": _describe_lookalikes(findings["lookalike_labels"]),
        "language": LANGUAGES[findings["language"]],
        "words in a text": "{least:,} to {most:,}; median {median:,}; 95% have at most {p95:,}".format_map(words),
        "graph": "about {keywords:,} keywords and {edges:,} edges".format_map(forecast),
        "training here": _describe_cost(forecast),
    }
    lines = [f"{name:<24}{fact}" for name, fact in facts.items()]
    lines.append("")
    lines += _class_size_lines(findings["classes"])
    return "\n".join(lines).rstrip()


def _describe_classes(findings: dict[str, Any]) -> str:
    count = len(findings["classes"])
    if findings["multilabel"]:
        return f"{count:,}, several to a row"
    return f"{count:,}"


def _describe_blanks(count: int) -> str:
    if count == 0:
        return "0"
    return f"{count:,}, which join the graph unlabelled"


def _describe_conflicts(findings: dict[str, Any]) -> str:
    count = findings["conflicting_duplicates"]
    examples = [", ".join(map(str, rows)) for rows in findings["conflicting_rows"]]
    if not examples:
        return f"{count:,}"
    return f"{count:,}, as in rows {'; '.join(examples)}"


def _describe_lookalikes(groups: list[list[str]]) -> str:
    described = [" and ".join(map(repr, group)) for group in groups]
    return "; ".join(described) or "none"


def _describe_cost(forecast: dict[str, Any]) -> str:
    minutes = forecast["seconds"] / 60
    duration = f"{minutes / 60:,.1f} h"
    if minutes < LONGEST_IN_MINUTES:
        duration = f"{max(1, round(minutes))} min"
    memory_gb = forecast["memory_mb"] / 1024
    scratch_gb = max(0.1, forecast["scratch_mb"] / 1024)
    return f"roughly {duration}, {memory_gb:.1f} GB of memory and {scratch_gb:.1f} GB of scratch disk"


def _class_size_lines(sizes: dict[str, int]) -> list[str]:
    """A line for each class, given the largest first. A long list loses its middle."""
    lines = [f"{size:>9,}  {printable(name)}" for name, size in sizes.items()]
    if len(lines) <= CLASSES_SHOWN:
        return lines
    largest = lines[: CLASSES_SHOWN - SMALLEST_CLASSES_SHOWN]
    smallest = lines[-SMALLEST_CLASSES_SHOWN:]
    return [*largest, f"{'':>9}  …", *smallest]

"""`gfnet inspect`"""

import json
from argparse import Namespace
from typing import Any

from gfnet.cli.inputs import read_config, read_data
from gfnet.data.language import localise
from gfnet.text import printable

CLASSES_SHOWN = 30
LANGUAGES = {"en": "English", "zh": "Chinese", "other": "other, or mixed"}


def _duration(seconds: int) -> str:
    return f"{max(1, round(seconds / 60))} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def _describe(found: dict[str, Any]) -> str:
    classes, forecast = list(found["classes"].items()), found["estimate"]
    conflicts = "; ".join(", ".join(map(str, rows)) for rows in found["conflicting_rows"])
    facts = {
        "rows": f"{found['rows']:,}",
        "classes": f"{len(classes):,}" + ", several to a row" * found["multilabel"],
        "blank labels": f"{found['unlabelled']:,}" + ", which join the graph unlabelled" * bool(found["unlabelled"]),
        "empty texts": f"{found['empty_texts']:,}",
        "duplicates": f"{found['duplicates']:,}",
        "texts with two labels": f"{found['conflicting_duplicates']:,}" + f", as in rows {conflicts}" * bool(conflicts),
        "labels that look alike": "; ".join(" and ".join(map(repr, own)) for own in found["lookalike_labels"])
        or "none",
        "language": LANGUAGES[found["language"]],
        "words in a text": "{least:,} to {most:,}; median {median:,}; 95% have at most {p95:,}".format(
            **found["words"]
        ),
        "graph": "about {keywords:,} keywords and {edges:,} edges".format(**forecast),
        "training here": f"roughly {_duration(forecast['seconds'])}, {forecast['memory_mb'] / 1024:.1f} GB of memory "
        f"and {max(0.1, forecast['scratch_mb'] / 1024):.1f} GB of scratch disk",
    }
    shown = classes if len(classes) <= CLASSES_SHOWN else [*classes[: CLASSES_SHOWN - 5], ("…", None), *classes[-5:]]
    counts = [f"{'' if count is None else format(count, ','):>9}  {printable(name)}" for name, count in shown]
    return "\n".join([*(f"{name:<24}{fact}" for name, fact in facts.items()), "", *counts]).rstrip()


def run(arguments: Namespace) -> None:
    config, corpus = read_config(arguments), read_data(arguments, arguments.data, labels=None)

    from gfnet.analysis.survey import survey
    from gfnet.training.estimate import estimate

    found = survey(corpus) | {"estimate": estimate(corpus, localise(config, corpus.texts))}
    print(json.dumps(found, indent=2) if arguments.json else _describe(found))

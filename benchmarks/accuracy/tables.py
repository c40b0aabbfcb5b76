"""Writes the tables of `docs/benchmarks.md`, each between `<!-- table: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Iterable, Sequence
from statistics import mean, stdev
from typing import Any

from benchmarks.accuracy.experiments import CORPORA, FEW_LABELS, PAPERS, SEEDS
from gfnet.comparison.candidates import FUSION, NO_GAT, NO_GRAPHS

Results = dict[str, Any]
Rows = list[list[str]]

MARKS = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADS = ("encoder view", "kernel view", "lexical view", "GAT alone", "vote alone", "word view", "sentence view")
PAPER_REPORTS = {"mr": "83.0", "ohsumed": "73.3", "r52": "96.1"}  # CoGraphNet's own figures


def percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}"


def points(fraction: float) -> str:
    return f"{round(100 * fraction, 1) + 0.0:+.1f}"


def gain(scores: dict[str, Any]) -> str:
    """What the fusion gains on a model, with its interval."""
    low, high = scores["fusion_gain_interval"]
    return f"{points(scores['fusion_gain'])} ({points(low)} to {points(high)})"


def measured(results: Results, prefix: str, names: Iterable[object]) -> dict[str, Any]:
    """The figures of those of the experiments `prefix/name` that have been run."""
    return {str(name): results[f"{prefix}/{name}"]["figures"] for name in names if f"{prefix}/{name}" in results}


def heads(results: Results) -> Rows:
    rows = [["corpus", *(head.split()[0] for head in HEADS), "fusion"]]
    for name, models in measured(results, "fast", CORPORA).items():
        fusion = f"**{percent(models[FUSION]['accuracy'])}** ± {percent(stdev(models[FUSION]['accuracies']))}"
        rows.append([name, *(percent(models[head]["accuracy"]) for head in HEADS), fusion])
    return rows


def graphs(results: Results) -> Rows:
    rows = [["corpus", "no graph", "all graphs add", "the GAT adds", "the vote adds"]]
    for name, models in measured(results, "fast", CORPORA).items():
        gains = [gain(models[model]) for model in (NO_GRAPHS, NO_GAT, "fusion without the vote")]
        rows.append([name, percent(models[NO_GRAPHS]["accuracy"]), *gains])
    return rows


def few(results: Results) -> Rows:
    rows = [["corpus", "labels", "seeds", "alone", "with unlabelled texts", "they add", "the edges add", "names add"]]
    for name, count, of in FEW_LABELS:
        runs = list(measured(results, f"few/{name}-{count}", SEEDS).values())
        if not runs:
            continue
        means = {case: mean(run[case] for run in runs) for case in runs[0]}
        pairs = (("with", "without"), ("with", "no-spreading"), ("without", "no-names-view"))
        gains = [points(means[better] - means[worse]) for better, worse in pairs]
        labels = f"{count} a class" if of == "each" else str(count)
        rows.append([name, labels, str(len(runs)), percent(means["without"]), percent(means["with"]), *gains])
    return rows


def setfit(results: Results) -> Rows:
    rows = [["labels a class", "gfnet", "SetFit", "gfnet's seconds", "SetFit's", "ratio"]]
    for count in (5, 10):
        sides = measured(results, f"setfit/{count}", ("gfnet", "peer")).values()
        if len(sides) == 2:
            ours, theirs = (side["seconds"] for side in sides)
            accuracies = [percent(side["accuracy"]) for side in sides]
            rows.append([str(count), *accuracies, f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.0f}×"])
    return rows


def f1(results: Results) -> Rows:
    rows = [["corpus", "micro F1", "macro F1"]]
    for name, scores in measured(results, "f1", ("goemotions", "sadness")).items():
        rows.append([name, percent(scores["micro_f1"]), percent(scores["macro_f1"])])
    return rows


def time(results: Results) -> Rows:
    rows = [["corpus", "seconds", "without them", "ratio"]]
    for name, sides in measured(results, "time", CORPORA).items():
        now, before = sides["now"]["seconds"], sides["before"]["seconds"]
        rows.append([name, f"{now:.0f}", f"{before:.0f}", f"{now / before:.2f}×"])
    return rows


def cographnet(results: Results) -> Rows:
    rows = [["settings", "corpus", "`word`", "`sentence`", "no graph", "fusion", "the paper reports"]]
    for file in ("cographnet", "cographnet-sentence-encoders"):
        for name, models in measured(results, file, PAPERS[file]).items():
            cells = [percent(models[model]["accuracy"]) for model in ("word view", "sentence view", NO_GRAPHS, FUSION)]
            rows.append([f"`{file}`", name, *cells, PAPER_REPORTS[name]])
    return rows


def deep_fusion(results: Results) -> Rows:
    rows = [["corpus", "the preset", "MiniLM alone", "e5-small alone"]]
    for name, models in measured(results, "deep-fusion-small", PAPERS["deep-fusion-small"]).items():
        alone = [scores for model, scores in models.items() if model.endswith(" alone")]
        rows.append([name, *(percent(scores["accuracy"]) for scores in (models[FUSION], *alone))])
    return rows


TABLES: dict[str, Callable[[Results], Rows]] = {
    table.__name__: table for table in (heads, graphs, few, setfit, f1, time, cographnet, deep_fusion)
}


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    """The first row holds the titles."""
    titles, *body = rows
    if not body:
        return "**Unmeasured.**\n"
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---|" + "--:|" * (len(titles) - 1) + "\n")
    return "".join(lines)


def with_tables(page: str, results: Results) -> str:
    """The page, with the tables of these results between its marks."""
    return MARKS.sub(lambda marks: marks[1] + as_markdown(TABLES[marks[2]](results)) + marks[3], page)

"""Gathers what the report shows of a model on labelled rows."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from gfnet.analysis import figures, landscape
from gfnet.analysis.explain import MAX_CHARACTERS, explain
from gfnet.analysis.metrics import indicators, score_model
from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label, classes_in, count_classes
from gfnet.model.model import Logits, Model
from gfnet.solvers.fusion import log_probabilities

ROWS_MAPPED = 800
MISTAKES = 6
CLASSES_IN_MATRIX = 30
BINS = 10
NO_CLASS: list[Any] = [None]


def confusions(truth: Sequence[Label], predicted: Sequence[Label]) -> Counter[tuple[str | None, str | None]]:
    """(true, predicted). Of several labels, each missed one pairs with each wrong one, or with None."""
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    for label, guess in zip(truth, predicted, strict=True):
        true, said = set(classes_in(label)), set(classes_in(guess))
        pairs.update((name, name) for name in sorted(true & said))
        if true != said:
            pairs.update(product(sorted(true - said) or NO_CLASS, sorted(said - true) or NO_CLASS))
    return pairs


def calibration_bins(said: np.ndarray, right: np.ndarray) -> list[tuple[float, float, int]]:
    bins = np.minimum(said * BINS, BINS - 1).astype(int)
    return [(said[bins == k].mean(), right[bins == k].mean(), int((bins == k).sum())) for k in np.unique(bins)]


def _matrix(truth: Sequence[Label], predicted: Sequence[Label]) -> dict[str, Any]:
    pairs, sizes = confusions(truth, predicted), count_classes(truth) | count_classes(predicted)
    names: list[Any] = sorted(name for name, _ in sizes.most_common(CLASSES_IN_MATRIX))
    names += [None] * any(None in pair for pair in pairs)
    worst = [(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]][:8]
    return {"names": names, "counts": [[pairs[a, b] for b in names] for a in names], "all": len(sizes), "worst": worst}


def _mistakes(model: Model, corpus: Corpus, chances: np.ndarray, true: np.ndarray, said: np.ndarray) -> list[dict]:
    """The answers that were furthest from the truth, each explained for the class that was most wrong."""
    errors = np.abs(chances - true) * ((said != true) if model.fusion.multilabel else said & ~true)
    rows = [row for row in np.argsort(-errors.max(1), kind="stable") if errors[row].any()]
    return [
        {
            "truth": classes_in(corpus.labels[row] or ()),
            "explanation": explain(model, corpus.texts[row], model.classes[errors[row].argmax()]),
        }
        for row in [row for row in rows if len(corpus.texts[row]) <= MAX_CHARACTERS][:MISTAKES]
    ]


def _landscape(model: Model, corpus: Corpus, cached: bool) -> dict[str, Any]:
    sample = corpus.take(np.random.default_rng(0).permutation(len(corpus))[:ROWS_MAPPED].tolist())
    documents = model.read(sample.texts, cached=cached)
    groups = [" + ".join(classes_in(label)) or "no class" for label in sample.given_labels]
    colours = dict(zip((name for name, _ in Counter(groups).most_common()), figures.COLOURS, strict=False))
    points, weights = landscape.vector_maps(model, documents), landscape.node_weights(model, documents)
    links = landscape.graph_piece(model, documents, groups, list(colours)[:6])
    return {
        "sampled": len(sample),
        "maps": points and figures.maps(points, groups, colours),
        "densities": weights and figures.densities(weights),
        "graph": links and figures.keyword_graph(links, groups, colours),
    }


def gather_report(model: Model, corpus: Corpus, cached: bool) -> dict[str, Any]:
    """Every row of the corpus has a label."""
    truth, blocks = corpus.given_labels, []

    def keeping_scores(logits: Logits) -> Logits:
        blocks.append(model.fusion.scores(logits))
        return logits

    scores = score_model(model, map(keeping_scores, model.stream_logits(corpus.texts, cached=cached)), truth)
    fused = np.concatenate(blocks)
    chances = np.exp(log_probabilities(fused, model.fusion.multilabel))
    predicted = model.labels(fused)
    true, said = indicators(truth, model.classes), indicators(predicted, model.classes)
    judged = np.ones_like(said) if model.fusion.multilabel else said
    bins = calibration_bins(chances[judged], true[judged])
    curves = {job.removeprefix("fold-1-"): own for job, own in model.record.curves.items() if job.startswith("fold-1-")}
    with figures.styled():
        return {
            "config": model.config,
            "scores": scores | model.record.seen.among(corpus.texts),
            "matrix": _matrix(truth, predicted),
            "calibration": figures.calibration(bins),
            "calibration_error": sum(abs(given - right) * count for given, right, count in bins) / judged.sum(),
            "curves": curves and figures.learning_curves(curves),
            "mistakes": _mistakes(model, corpus, chances, true, said),
            **_landscape(model, corpus, cached),
        }

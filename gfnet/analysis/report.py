"""Gathers what the report shows of a model on labelled rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from gfnet.analysis import figures, projections
from gfnet.analysis.explain import MAX_CHARACTERS, explain
from gfnet.analysis.metrics import indicators, score_model
from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label, classes_in, count_classes
from gfnet.model.model import Model
from gfnet.views.ensemble import Logits

ROWS_PROJECTED = 800
GROUPS_IN_GRAPH = 6
MISTAKES = 6
CLASSES_IN_MATRIX = 30
WORST_CONFUSIONS = 8
BINS = 10
FIRST_FOLD = "fold-1-"  # how the names of its jobs start
NO_CLASS: list[Any] = [None]


def gather_report(model: Model, corpus: Corpus, cached: bool) -> dict[str, Any]:
    """The values that `templates/report.html` shows.

    Args:
        model: a fitted model.
        corpus: rows that all have a label.
        cached: whether to use the vector cache.
    """
    truth = corpus.given_labels
    metrics, scores = _metrics_and_scores(model, corpus, cached)
    predicted = model.labels(scores)
    task = model.fusion.task
    probabilities = task.probabilities(scores)
    is_true = indicators(truth, model.classes)
    is_answered = indicators(predicted, model.classes)

    is_claim = task.claims(is_answered)
    bins = calibration_bins(probabilities[is_claim], is_true[is_claim])
    is_wrong_claim = is_claim & (is_answered != is_true)
    errors = np.where(is_wrong_claim, np.abs(probabilities - is_true), 0.0)
    with figures.styled():
        return {
            "config": model.config,
            "scores": metrics | model.record.seen.among(corpus.texts),
            "matrix": _confusion_matrix(truth, predicted),
            "calibration": figures.calibration(bins),
            "calibration_error": _calibration_error(bins),
            "curves": _learning_curves(model),
            "mistakes": _worst_mistakes(model, corpus, errors),
            **_figures_of_a_sample(model, corpus, cached),
        }


def confusions(truth: Sequence[Label], predicted: Sequence[Label]) -> Counter[tuple[str | None, str | None]]:
    """Counts pairs of a true and a predicted class.

    Of several labels, each missed one pairs with each wrong one, or with None if the row has only one kind of mistake.
    """
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    for label, answer in zip(truth, predicted, strict=True):
        true_classes = set(classes_in(label))
        answered_classes = set(classes_in(answer))
        for name in sorted(true_classes & answered_classes):
            pairs[name, name] += 1
        missed = sorted(true_classes - answered_classes)
        wrong = sorted(answered_classes - true_classes)
        if missed or wrong:
            pairs.update(product(missed or NO_CLASS, wrong or NO_CLASS))
    return pairs


def calibration_bins(probabilities: np.ndarray, is_true: np.ndarray) -> list[tuple[float, float, int]]:
    """For each tenth of the scale: the mean of its probabilities, the share that came true, and their number.

    Both arguments are [claims]. An empty bin is left out.
    """
    bin_numbers = np.minimum(probabilities * BINS, BINS - 1).astype(int)
    bins = []
    for number in np.unique(bin_numbers):
        inside = bin_numbers == number
        bins.append((probabilities[inside].mean(), is_true[inside].mean(), int(inside.sum())))
    return bins


def _calibration_error(bins: Sequence[tuple[float, float, int]]) -> float:
    """The expected calibration error: the mean gap between a claim's bin's probability and its share that came true."""
    probabilities, accuracies, counts = np.array(bins).T
    return float(np.average(np.abs(probabilities - accuracies), weights=counts))


def _metrics_and_scores(model: Model, corpus: Corpus, cached: bool) -> tuple[dict[str, Any], np.ndarray]:
    """`score_model`'s metrics and the fused scores [rows, classes], from one pass that keeps no view's logits."""
    scores = []

    def batches() -> Iterator[Logits]:
        for logits in model.stream_logits(corpus.texts, cached=cached):
            scores.append(model.fusion.scores(logits))
            yield logits

    metrics = score_model(model, batches(), corpus.given_labels)
    return metrics, np.concatenate(scores)


def _confusion_matrix(truth: Sequence[Label], predicted: Sequence[Label]) -> dict[str, Any]:
    """The counts among the largest classes, and the commonest confusions among all."""
    pairs = confusions(truth, predicted)
    sizes = count_classes(truth) | count_classes(predicted)
    names: list[Any] = sorted(name for name, _ in sizes.most_common(CLASSES_IN_MATRIX))
    if any(None in pair for pair in pairs):
        names.append(None)

    counts = []
    for true_class in names:
        counts.append([pairs[true_class, answered_class] for answered_class in names])
    worst = []
    for (true_class, answered_class), count in pairs.most_common():
        if true_class != answered_class:
            worst.append((true_class, answered_class, count))
    return {"names": names, "counts": counts, "all": len(sizes), "worst": worst[:WORST_CONFUSIONS]}


def _learning_curves(model: Model) -> str | None:
    curves = {}
    for job, records in model.record.curves.items():
        if job.startswith(FIRST_FOLD):
            curves[job.removeprefix(FIRST_FOLD)] = records
    return figures.learning_curves(curves) if curves else None


def _worst_mistakes(model: Model, corpus: Corpus, errors: np.ndarray) -> list[dict[str, Any]]:
    """The rows with the largest `errors` [rows, classes], each explained for the class that was most wrong."""
    row_errors = errors.max(axis=1)
    mistakes: list[dict[str, Any]] = []
    for row in np.argsort(-row_errors, kind="stable"):
        if row_errors[row] == 0 or len(mistakes) == MISTAKES:
            break
        text = corpus.texts[row]
        if len(text) > MAX_CHARACTERS:
            continue
        truth = classes_in(corpus.labels[row] or ())
        wrong_class = model.classes[errors[row].argmax()]
        mistakes.append({"truth": truth, "explanation": explain(model, text, wrong_class)})
    return mistakes


def _figures_of_a_sample(model: Model, corpus: Corpus, cached: bool) -> dict[str, Any]:
    """The figures that a random sample of the rows is enough for. One that has nothing to show is None."""
    rows = np.random.default_rng(0).permutation(len(corpus))[:ROWS_PROJECTED]
    sample = corpus.take(rows.tolist())
    documents = model.read(sample.texts, cached=cached)
    groups = [" + ".join(classes_in(label)) or "no class" for label in sample.given_labels]
    largest_groups = [group for group, _ in Counter(groups).most_common()]
    colours = dict(zip(largest_groups, figures.COLOURS, strict=False))

    points = projections.project_vectors(model, documents)
    weights = projections.node_weights(model, documents)
    links = projections.graph_piece(model, documents, groups, largest_groups[:GROUPS_IN_GRAPH])
    return {
        "sampled": len(sample),
        "projections": figures.scatter_plots(points, groups, colours) if points else None,
        "densities": figures.densities(weights) if weights else None,
        "graph": figures.keyword_graph(links, groups, colours) if links else None,
    }

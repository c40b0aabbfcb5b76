"""Scores a comparison's models over seeds, each against the fusion."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gfnet.analysis.metrics import SUMMARY, paired_interval, score
from gfnet.comparison.candidates import FUSION, Baseline, Candidate
from gfnet.comparison.trials import Predictions, Trials
from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label
from gfnet.data.split import Split
from gfnet.distributed import Ranks
from gfnet.progress import log


def compare(
    candidates: Mapping[str, Candidate],
    split_for_seed: Callable[[int], Split],
    test: Corpus,
    seeds: Iterable[int],
    ranks: Ranks,
) -> dict[str, dict[str, Any]]:
    """Fits each model once for each seed, and scores it on the test rows.

    Args:
        candidates: The models by name. One must be `FUSION`.
        split_for_seed: Gives the training and held-out rows for a seed.
        test: Rows that all have labels.
        seeds: Each seeds a split and the training on it.
        ranks: The processes that train together.

    Returns:
        For each model, the mean of each metric in `SUMMARY`, each seed's `accuracies`, the mean `seconds` of training,
        and the accuracy that the fusion gains on it, as `fusion_gain` and its 95% `fusion_gain_interval`.
    """
    others = [name for name in candidates if name != FUSION]
    runs: dict[str, list[Predictions]] = {name: [] for name in candidates}
    for seed in seeds:
        trials = Trials(split_for_seed(seed), test.texts, ranks)
        for name in (FUSION, *others):  # the fusion fits the views that most others share
            log.info("seed %d: %s", seed, name)
            runs[name].append(_predict(candidates[name], trials, seed))
    return {name: _summarise(runs[name], runs[FUSION], test.given_labels) for name in candidates}


def _predict(candidate: Candidate, trials: Trials, seed: int) -> Predictions:
    if isinstance(candidate, Baseline):
        return _predict_by_baseline(candidate, trials.split, trials.test_texts, seed)
    config = candidate.config.model_copy(update={"seed": seed})
    return trials.predict(config, candidate.views, candidate.corpus_heads)


def _predict_by_baseline(baseline: Baseline, split: Split, texts: Sequence[str], seed: int) -> Predictions:
    """Like gfnet's own models, it learns from held-out rows too, unless the user gave those as a separate corpus."""
    train = split.train if split.given else split.rows
    start = time.perf_counter()
    labels = baseline.predict(train, texts, seed)
    return Predictions(labels, time.perf_counter() - start)


def _summarise(runs: list[Predictions], fusion_runs: list[Predictions], truth: Sequence[Label]) -> dict[str, Any]:
    scores_by_seed = [score(truth, run.labels) for run in runs]
    summary: dict[str, Any] = {}
    for metric in SUMMARY:
        values = [scores[metric] for scores in scores_by_seed]
        summary[metric] = float(np.mean(values))
    summary["accuracies"] = [scores["accuracy"] for scores in scores_by_seed]
    summary["seconds"] = float(np.mean([run.seconds for run in runs]))

    gain, low, high = paired_interval(_correct(fusion_runs, truth), _correct(runs, truth))
    summary["fusion_gain"] = gain
    summary["fusion_gain_interval"] = [low, high]
    return summary


def _correct(runs: list[Predictions], truth: Sequence[Label]) -> np.ndarray:
    """Which predictions are right, as [seeds, test rows]."""
    correct = []
    for run in runs:
        pairs = zip(run.labels, truth, strict=True)
        correct.append([predicted == label for predicted, label in pairs])
    return np.array(correct)

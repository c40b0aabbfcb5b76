"""The rows of a comparison, and their scores over seeds."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import eq
from typing import Any, NamedTuple

import numpy as np

from gfnet.analysis.metrics import SUMMARY, paired_interval, score
from gfnet.comparison.ablations import changed, without_graphs
from gfnet.comparison.trials import Answer, Trials
from gfnet.comparison.word2vec import predict_by_word2vec
from gfnet.config import Config
from gfnet.data.corpus import Corpus
from gfnet.data.split import Split
from gfnet.distributed import Ranks
from gfnet.progress import log

FUSION, NO_GRAPHS, WORD2VEC = "fusion", "fusion without graphs", "Word2Vec"
PLAIN_GCN = {"layer": "gcn", "voters": 0, "places": False}


class Row(NamedTuple):
    config: Config
    views: tuple[str, ...]

    @classmethod
    def of(cls, config: Config) -> "Row":
        return cls(config, config.views)


def baselines(config: Config, encoders: Iterable[str]) -> dict[str, Row | None]:
    """Word2Vec is no model of gfnet's, and has no settings."""
    rows: dict[str, Row | None] = {"TF-IDF + SVM": Row.of(changed(config, {"views": ["lexical"]})), WORD2VEC: None}
    for name in (*config.encoders, *encoders):
        rows[f"{name} alone"] = Row.of(changed(config, {"views": ["encoder"], "encoders": [name]}))
    if len(config.encoders) > 1:
        rows["encoders, no graph"] = Row.of(changed(config, {"views": ["encoder"]}))
    return rows | {"encoders + GCN": Row.of(changed(config, {"views": ["corpus"], "corpus": PLAIN_GCN}))}


def own_rows(config: Config) -> dict[str, Row | None]:
    views = {f"{view} view": Row(config, (view,)) for view in config.views}
    return {**views, NO_GRAPHS: Row.of(without_graphs(config)), FUSION: Row.of(config)}


def _word2vec(split: Split, texts: Sequence[str], seed: int) -> Answer:
    start = time.perf_counter()
    labels = predict_by_word2vec(split.train if split.given else split.rows, texts, seed)
    return Answer(labels, time.perf_counter() - start)


def compare(
    rows: Mapping[str, Row | None], splitter: Callable[[int], Split], test: Corpus, seeds: Iterable[int], ranks: Ranks
) -> dict[str, dict[str, Any]]:
    """Each row's mean scores, and the points of accuracy that the fusion gains on it, with a 95% interval."""
    answers: dict[str, list[Answer]] = defaultdict(list)
    for seed in seeds:
        trials = Trials(split := splitter(seed), test.texts, ranks)
        for name in sorted(rows, key=lambda name: name != FUSION):  # it fits the views that most others share
            log.info("seed %d: %s", seed, name)
            if (row := rows[name]) is None:
                answers[name].append(_word2vec(split, test.texts, seed))
            else:
                answers[name].append(trials.answer(row.config.model_copy(update={"seed": seed}), row.views))

    hits = {name: np.array([list(map(eq, own.labels, test.given_labels)) for own in answers[name]]) for name in rows}
    table = {}
    for name in rows:
        scores = [score(test.given_labels, answer.labels) for answer in answers[name]]
        gain, low, high = paired_interval(hits[FUSION], hits[name])
        table[name] = {key: float(np.mean([own[key] for own in scores])) for key in SUMMARY} | {
            "accuracies": [own["accuracy"] for own in scores],
            "seconds": float(np.mean([answer.seconds for answer in answers[name]])),
            "fusion_gain": gain,
            "fusion_gain_interval": [low, high],
        }
    return table

"""Fits what a comparison needs, and each view only once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gfnet.config import Config
from gfnet.data.labels import Label, to_labels, to_targets
from gfnet.data.split import Split
from gfnet.distributed import Ranks
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.training.stages import fit
from gfnet.views import VIEWS


class Answer(NamedTuple):
    labels: list[Label]  # for the test texts
    seconds: float  # of training, apart from the encoding of documents


class _Result(NamedTuple):
    held_out_logits: np.ndarray
    held_out_targets: np.ndarray
    class_bias: list[float]
    test_logits: np.ndarray
    seconds: float


def _trains_together(config: Config) -> bool:
    return config.tune or bool(config.fusion.train)


def _key(config: Config, view: str) -> tuple[str, str]:
    """Holds just the settings that shape the view."""
    others = {"views", *VIEWS, "graph", "encoders", "fusion"} - {view}
    others -= {"corpus": {"graph", "encoders"}, "lexical": set()}.get(view, {"encoders"})
    return view, config.model_dump_json(exclude=None if _trains_together(config) else others)


class Trials:
    def __init__(self, split: Split, texts: Sequence[str], ranks: Ranks) -> None:
        self.split, self.texts, self.ranks = split, texts, ranks
        self._targets = to_targets(split.rows.labels, split.classes)
        self._results: dict[tuple[str, str], _Result] = {}

    def answer(self, config: Config, views: Sequence[str]) -> Answer:
        """What the fusion of some views of that model predicts."""
        if missing := tuple(view for view in views if _key(config, view) not in self._results):
            self._fit(config, config.views if _trains_together(config) else missing)
        results = {view: self._results[_key(config, view)] for view in views}
        first = results[views[0]]
        held_out = {view: result.held_out_logits for view, result in results.items()}
        fusion = Fusion.fit(held_out, first.held_out_targets, np.array(first.class_bias))
        scores = fusion.scores({view: result.test_logits for view, result in results.items()})
        decision = Decision.fit(config, fusion, fusion.scores(held_out), first.held_out_targets, self._targets)
        labels = to_labels(decision.targets(scores), self.split.classes)
        return Answer(labels, sum(result.seconds for result in results.values()))

    def _fit(self, config: Config, views: tuple[str, ...]) -> None:
        fitted = fit(config.model_copy(update={"views": views}), self.split, self.ranks)
        for view, logits in fitted.model.logits(self.texts, cached=fitted.model.caches).items():
            result = _Result(
                fitted.held_out_logits[view],
                fitted.held_out_targets,
                fitted.model.fusion.class_bias,
                logits,
                fitted.seconds[view],
            )
            self._results[_key(config, view)] = result

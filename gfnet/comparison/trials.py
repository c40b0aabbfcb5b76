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
from gfnet.training.fit import fit
from gfnet.views import VIEWS
from gfnet.views.registry import usable_views


class Predictions(NamedTuple):
    """What one model answers for the test texts."""

    labels: list[Label]
    seconds: float  # of training, apart from the encoding of documents


class _FittedView(NamedTuple):
    """All that a fusion needs of a view."""

    held_out_logits: np.ndarray
    held_out_targets: np.ndarray
    class_bias: list[float]
    test_logits: np.ndarray
    seconds: float


class Trials:
    """Models fitted on one split. Those that have a view with the same settings share it.

    Args:
        split: The training and held-out rows.
        test_texts: The texts that every model is to classify.
        ranks: The processes that train together.
    """

    def __init__(self, split: Split, test_texts: Sequence[str], ranks: Ranks) -> None:
        self.split = split
        self.test_texts = test_texts
        self.ranks = ranks
        self._targets = to_targets(split.rows.labels, split.classes)
        self._fitted: dict[tuple[str, str], _FittedView] = {}

    def predict(self, config: Config, views: Sequence[str], corpus_heads: slice = slice(None)) -> Predictions:
        """What the fusion of some of the config's views predicts, with only those heads of the corpus view."""
        views = usable_views(views, self.split.classes, self._targets)
        fitted = self._fitted_views(config, views)
        heads = {name: corpus_heads if name == "corpus" else slice(None) for name in views}
        held_out_logits = {name: view.held_out_logits[:, heads[name]] for name, view in fitted.items()}
        test_logits = {name: view.test_logits[:, heads[name]] for name, view in fitted.items()}
        first = fitted[views[0]]  # the targets and the bias are the same for all

        fusion = Fusion.fit(held_out_logits, first.held_out_targets, np.array(first.class_bias))
        held_out_scores = fusion.scores(held_out_logits)
        decision = Decision.fit(config, fusion, held_out_scores, first.held_out_targets, self._targets)
        targets = decision.targets(fusion.scores(test_logits))
        seconds = sum(view.seconds for view in fitted.values())
        return Predictions(to_labels(targets, self.split.classes), seconds)

    def _fitted_views(self, config: Config, views: Sequence[str]) -> dict[str, _FittedView]:
        """Fits those of the views that no earlier model had, and returns all of them."""
        keys = {view: _cache_key(config, view) for view in views}
        missing = tuple(view for view in views if keys[view] not in self._fitted)
        if missing:
            self._fit(config, config.views if _views_train_together(config) else missing)
        return {view: self._fitted[keys[view]] for view in views}

    def _fit(self, config: Config, views: tuple[str, ...]) -> None:
        fitted = fit(config.model_copy(update={"views": views}), self.split, self.ranks)
        test_logits = fitted.model.logits(self.test_texts, cached=fitted.model.caches)
        for view, logits in test_logits.items():
            self._fitted[_cache_key(config, view)] = _FittedView(
                held_out_logits=fitted.held_out_logits[view],
                held_out_targets=fitted.held_out_targets,
                class_bias=fitted.model.fusion.class_bias,
                test_logits=logits,
                seconds=fitted.seconds[view],
            )


def _views_train_together(config: Config) -> bool:
    return config.tune or bool(config.fusion.train)


def _cache_key(config: Config, view: str) -> tuple[str, str]:
    """The view's name, and just those settings that shape it."""
    if _views_train_together(config):
        return view, config.model_dump_json()
    irrelevant = {"views", "fusion", *VIEWS} - {view}
    if view != "corpus":
        irrelevant.add("graph")
    if view == "neighbours":  # its first guesses are the kernel view's
        irrelevant.remove("kernel")
    if view == "lexical":
        irrelevant.add("encoders")
    return view, config.model_dump_json(exclude=irrelevant)

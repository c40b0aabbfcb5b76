"""A run from corpus to model: encode, tune, fit the views on folds, fuse, and refit on every row."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from gfnet.config import Config
from gfnet.corpus.language import localise
from gfnet.corpus.split import Split
from gfnet.model.model import Model
from gfnet.progress import log
from gfnet.training.journal import open_journal
from gfnet.training.learner import FusionLearner, Learner
from gfnet.training.ranks import Ranks
from gfnet.training.run import Fold, Run
from gfnet.training.zero import adopt_users_json
from gfnet.views import VIEWS
from gfnet.views.base import ConvexView, View
from gfnet.views.fusion import Fusion

ENOUGH_TO_STOP = 100  # held-out rows; fewer would choose an epoch by chance


class Fitted(NamedTuple):
    model: Model
    held_out_logits: dict[str, np.ndarray]  # each row's from views that had not seen it
    held_out_labels: list[str]
    seconds: dict[str, float]  # that each view took to train


class _Stages:
    """Fits the views on one fold after another, and remembers what a refit needs to know."""

    def __init__(self, run: Run, refits: bool) -> None:
        self.run, self.config, self.refits = run, run.config, refits
        self.seconds: dict[str, float] = defaultdict(float)
        self.kept_epochs: dict[str, int] = {}

    def fit_views(self, fold: Fold) -> dict[str, View]:
        config = self.config
        views: dict[str, View] = {
            name: self._prepare(name, fold) for name in config.views if config.tune and name in config.TUNED
        }
        if views:
            with self._clock(*views):
                self.run.tune(views, fold)
        for name in config.views:
            if name not in views:
                with self._clock(name):
                    views[name] = self._fit_view(name, fold)
        if config.fusion.train:
            log.info("training through the fusion: %s", ", ".join(config.fusion.train))
            with self._clock(*views):
                self._train("fusion", FusionLearner(views, config.fusion.train), fold)
        for own, view in views.items():
            with self._clock(own):
                view.finish(fold.data)
                view.eval().refresh()
        return {name: views[name] for name in config.views}

    @contextmanager
    def _clock(self, *names: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        for name in names:
            self.seconds[name] += (time.perf_counter() - start) / len(names)

    def _prepare(self, name: str, fold: Fold) -> View:
        torch.manual_seed(self.config.seed)  # so that a view is the same whatever the other views are
        return VIEWS[name].prepare(self.config, fold.data).to(self.run.ranks.device)

    def _fit_view(self, name: str, fold: Fold) -> View:
        """On vectors that stand still."""
        log.info("fitting the %s view", name)
        view, data = self._prepare(name, fold), fold.data
        if isinstance(view, ConvexView):
            view.solve(data.documents.take(data.labelled), data.labels[data.labelled])
        else:
            self._train(name, Learner({name: view}), fold)
        return view

    def _train(self, name: str, learner: Learner, fold: Fold) -> None:
        """The first fold chooses the epoch. The rest stop there, so that the fusion's weights hold for the refit."""
        if self.refits and len(fold.held) < ENOUGH_TO_STOP:
            self.kept_epochs.setdefault(name, self.config.schedule_of(name).epochs)
        self.kept_epochs[name] = self.run.train(name, learner, fold, self.kept_epochs.get(name))


def fit(config: Config, split: Split, ranks: Ranks, out: Path | None = None, resume: bool = False) -> Fitted:
    """Every rank calls this with the same arguments and gets the same model. Checkpoints and metrics go to `out`."""
    config = localise(config, split.train.texts)
    if ranks.distributed:
        config = adopt_users_json(config)
    run = Run(config, split, ranks, out, resume)
    with open_journal(out if ranks.rank == 0 else None, resume) as run.note:
        return _fit(run, split)


def _fit(run: Run, split: Split) -> Fitted:
    config, ranks = run.config, run.ranks
    refits = config.refit and not config.tune and not split.given
    stages = _Stages(run, refits)
    folds, parts = split.folds(config.held_out, config.seed, config.folds if refits else 1), []
    for number, held in enumerate(folds, 1):
        if refits:
            log.info("fold %d of %d, with %d rows held out", number, len(folds), len(held))
        views = stages.fit_views(fold := run.fold(f"fold-{number}", held))
        parts.append(fold.held_logits(views))
    logits, held = {name: np.concatenate([part[name] for part in parts]) for name in views}, np.concatenate(folds)
    if refits:
        log.info("refitting on all %d rows", len(run.rows))
        views = stages.fit_views(fold := run.fold("refit", held[:0]))
    fusion = Fusion.fit(logits, run.labels[held])
    model = Model(config, split.classes, fold.data.vocabulary, run.encoders, views, fusion, ranks.device)
    return Fitted(model, logits, run.rows.take(held).given_labels, dict(stages.seconds))

"""A run from corpus to model: encode, tune, fit the views on folds, fuse, and refit on every row."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gfnet.config import Config
from gfnet.data.duplicates import Seen
from gfnet.data.store import Store, open_store
from gfnet.distributed import Ranks
from gfnet.hardware.kernels import choose_kernels
from gfnet.hardware.memory import memory_advice
from gfnet.model.model import Model, Record
from gfnet.progress import log
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.training.checkpoints import saved_parts
from gfnet.training.engine import try_users_json
from gfnet.training.journal import open_journal
from gfnet.training.learner import FusionLearner, Learner
from gfnet.training.rows import Source, share_out
from gfnet.training.run import Fold, Run
from gfnet.training.zero import adopt_users_json
from gfnet.views import VIEWS
from gfnet.views.base import ConvexView, View

ENOUGH_TO_STOP = 100  # held-out rows; fewer would choose an epoch by chance
LESS_MEMORY = "lower training.batch_size, corpus.page or corpus.voters, or spread the corpus over more ranks"


class Fitted(NamedTuple):
    model: Model
    held_out_logits: dict[str, np.ndarray]  # each row's from views that had not seen it
    held_out_targets: np.ndarray
    seconds: dict[str, float]  # that each view took to train


class _Stages:
    """Fits the views on one fold after another, and remembers what a refit needs to know."""

    def __init__(self, run: Run, refits: bool) -> None:
        self.run, self.config, self.refits = run, run.config, refits
        self.seconds: dict[str, float] = defaultdict(float)
        self.kept_epochs: dict[str, int] = {}

    def tune(self, fold: Fold) -> dict[str, View]:
        """The views that train with the encoders, if any. That takes too long to do again in a refit."""
        config = self.config
        views: dict[str, View] = {
            name: self._prepare(name, fold) for name in config.views if config.tune and name in config.TUNED
        }
        if views:
            with self._clock(*views):
                self.run.tune(views, fold)
        return views

    def fit_views(self, fold: Fold, tuned: Mapping[str, View]) -> dict[str, View]:
        config, views = self.config, dict(tuned)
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
                if len(fold.held) or own not in tuned:  # a refit leaves a tuned view's graph as it was
                    view.eval().refresh()
                view.finish(fold.data)
        return {name: views[name] for name in config.views}

    @contextmanager
    def _clock(self, *names: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        for name in names:
            self.seconds[name] += (time.perf_counter() - start) / len(names)

    def _prepare(self, name: str, fold: Fold) -> View:
        self.run.ranks.seed(self.config.seed)  # so that a view is the same whatever the other views are
        return VIEWS[name].prepare(self.config, fold.data).to(self.run.ranks.device)

    def _fit_view(self, name: str, fold: Fold) -> View:
        """On vectors that stand still."""
        log.info("fitting the %s view", name)
        view = self._prepare(name, fold)
        if isinstance(view, ConvexView):
            view.solve(fold.data)
        else:
            self._train(name, Learner({name: view}), fold)
        return view

    def _train(self, name: str, learner: Learner, fold: Fold) -> None:
        """The first fold chooses the epoch. The rest stop there, so that the fusion's weights hold for the refit."""
        if self.refits and len(fold.held) < ENOUGH_TO_STOP:
            self.kept_epochs.setdefault(name, self.config.schedule_of(name).epochs)
        self.kept_epochs[name] = self.run.train(name, learner, fold, self.kept_epochs.get(name))


def fit(config: Config, source: Source, ranks: Ranks, out: Path | None = None, resume: bool = False) -> Fitted:
    """Every rank calls this and gets the same model. Checkpoints and metrics go to `out`."""
    with ranks.keeping_random_state():
        if ranks.distributed and config.deepspeed is not None:
            config = adopt_users_json(config)
            try_users_json(config, ranks)
        parts = config.parts or ranks.on_main_rank(lambda: saved_parts(out) if out and resume else None) or ranks.size
        config = config.model_copy(update={"parts": parts, "kernels": choose_kernels(config.kernels, ranks)})
        with open_store(ranks, out) as store, memory_advice("training", LESS_MEMORY):
            return _fit_in(store, config, source, out, resume)


def _fit_in(store: Store, config: Config, source: Source, out: Path | None, resume: bool) -> Fitted:
    """Nothing that maps the store's files outlives this call."""
    plan, texts, seen = share_out(config, source, store)
    run = Run(plan, texts, out, resume)
    with open_journal(out if store.ranks.rank == 0 else None, resume) as run.journal:
        return _fit(run, seen)


def _fit(run: Run, seen: Seen) -> Fitted:
    plan, stages, results = run.plan, _Stages(run, run.plan.refits), []
    for number, held in enumerate(plan.folds, 1):
        if plan.refits:
            log.info("fold %d of %d, with %d rows held out", number, len(plan.folds), len(held))
        tuned = stages.tune(fold := run.fold(f"fold-{number}", held))
        views = stages.fit_views(fold, tuned)
        results.append(run.held_logits(views, fold))
    logits = {name: np.concatenate([result[name] for result in results]) for name in views}
    if plan.refits:
        log.info("refitting on all %d rows", len(run.texts))
        fold = run.fold("refit", held[:0])
        views = stages.fit_views(fold, tuned)
    vocabulary, numbers = run.vocabulary.published(run.shared_words(fold))
    views = {name: view.renumbered(run.config, numbers) for name, view in views.items()}
    labels = plan.labels[np.concatenate(plan.folds)]
    fusion, record = Fusion.fit(logits, labels, plan.class_bias), Record(seen, run.journal.curves)
    decision = Decision.fit(run.config, fusion, fusion.scores(logits), labels, plan.labels)
    model = Model(run.config, plan.classes, vocabulary, run.encoders, views, fusion, decision, record, run.ranks.device)
    return Fitted(model, logits, labels, dict(stages.seconds))

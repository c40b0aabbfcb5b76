"""A run from corpus to model: encode, tune, fit the views on folds, fuse, and refit on every row."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gfnet.config import Config, default_parts, flatten, scale_to_parts, spreads_views
from gfnet.data.duplicates import Seen
from gfnet.data.labels import is_labelled
from gfnet.data.store import Store, open_store
from gfnet.distributed import Ranks
from gfnet.encoders.options import EncodingOptions
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.words import SHARED
from gfnet.hardware.kernels import choose_kernels
from gfnet.hardware.memory import memory_advice
from gfnet.model.model import Model, Record
from gfnet.progress import log
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.training.checkpoints import Checkpoints, identity
from gfnet.training.deepspeed_engine import try_users_json
from gfnet.training.encoding import EncodedCorpus, load_encoders
from gfnet.training.jobs import Fold, JobRunner, OnStep
from gfnet.training.joint import FusedModule, JointModule
from gfnet.training.metrics import MetricsLogger, open_metrics
from gfnet.training.resuming import with_saved_scale
from gfnet.training.rows import Plan, Source, scatter
from gfnet.training.zero import adopt_users_json
from gfnet.views import VIEWS
from gfnet.views.base import TrainingModule, View
from gfnet.views.ensemble import VOTES_WITH, Ensemble, Logits, gather_logits, join_logits
from gfnet.views.registry import usable_views
from gfnet.views.training_set import TrainingSet
from gfnet.views.vote import fit_vote
from gfnet_kernels import choose_implementation

WORDS_PER_BATCH_ROW = 64  # a call of the fitted views reads this many times `training.batch_size`
LESS_MEMORY = "lower training.batch_size, corpus.page, corpus.voters or kernel.documents, or use more ranks"


class Fitted(NamedTuple):
    model: Model
    held_out_logits: Logits  # each row's from views that had not seen it
    held_out_targets: np.ndarray
    seconds: dict[str, float]  # that each view took to train


def fit(
    config: Config, source: Source, ranks: Ranks, out: Path | None = None, resume: bool = False, on_step: OnStep = None
) -> Fitted:
    """Trains a model. Every rank calls this and gets the same one.

    Args:
        config: the settings.
        source: the split corpus, or a function that reads it. Only the main rank's is used.
        ranks: of the run.
        out: the folder for checkpoints and metrics. Without one, none are written.
        resume: go on from the checkpoint there.
        on_step: is told of each gradient step.

    Example:
        >>> split = make_split(Corpus(texts, labels), held_out=0.1, seed=0)  # doctest: +SKIP
        >>> fit(make_config({"views": "word,lexical"}), split, ALONE).model.probabilities(texts)  # doctest: +SKIP
    """
    with ranks.keeping_random_state():
        if ranks.distributed and config.deepspeed is not None:
            config = adopt_users_json(config)
            try_users_json(config, ranks)
        if out is not None and resume:
            config = ranks.on_main_rank(partial(with_saved_scale, config, out))
        kernels = choose_kernels(config.kernels, ranks)
        config = config.model_copy(update={"kernels": kernels})
        with open_store(ranks, out) as store, memory_advice("training", LESS_MEMORY):
            return _fit_in(store, config, source, out, resume, on_step)


def _fit_in(store: Store, config: Config, source: Source, out: Path | None, resume: bool, on_step: OnStep) -> Fitted:
    """Nothing that maps the store's files outlives this call."""
    ranks = store.ranks
    plan, texts, seen = scatter(config, source, store)
    config = plan.config
    encoders = load_encoders(config.encoders if config.encodes_documents else (), config, ranks.device)
    precision = " and ".join(sorted({encoder.arithmetic for encoder in encoders.members})) or "fp32"
    kernels = config.implementation or choose_implementation(ranks.device).name
    log.info("%d × %s, %s, %s kernels", ranks.size, ranks.device.type, precision, kernels)

    plan = _scaled(plan, ranks)  # the corpus keeps the settings from before, so that no rank's calls grow larger
    checkpoints = Checkpoints(out, identity(plan.config) | plan.identity, encoders.members, ranks, resume)
    corpus = EncodedCorpus(texts, encoders, config)
    # The metrics open last, so that a run which cannot start leaves those of the one before.
    with open_metrics(out, resume, is_main_rank=ranks.rank == 0) as metrics:
        return Trainer(plan, corpus, checkpoints, metrics, on_step).fit(seen)


def _scaled(plan: Plan, ranks: Ranks) -> Plan:
    """The plan with the parts, the batches and the rates that suit the ranks and the corpus."""
    config = plan.config
    held = len(plan.folds[0])
    parts = config.parts or default_parts(config, ranks.size, len(plan.labels))
    unscaled = config.model_copy(update={"parts": parts})
    scaled = scale_to_parts(unscaled, int(is_labelled(plan.labels).sum()) - held)

    before = flatten(unscaled)
    grown = [f"{key}={value}" for key, value in flatten(scaled).items() if value != before[key]]
    if grown:
        log.info("for %d parts, the defaults grow to %s", parts, " ".join(grown))
    elif parts > 1:
        log.info("%d parts, with the same batches and rates as for one", parts)
    return plan._replace(config=scaled)


class Trainer:
    """Fits the views on one fold after another, then the fusion, and then the views again on every row."""

    def __init__(
        self, plan: Plan, corpus: EncodedCorpus, checkpoints: Checkpoints, metrics: MetricsLogger, on_step: OnStep
    ) -> None:
        self.plan = plan
        views = usable_views(plan.config.views, plan.classes, plan.labels)
        self.config = plan.config.model_copy(update={"views": views})
        self.corpus = corpus
        self.ranks = corpus.texts.store.ranks
        self.metrics = metrics
        self.jobs = JobRunner(plan, checkpoints, metrics, on_step)
        self.seconds: dict[str, float] = defaultdict(float)
        self.is_side_by_side = self.ranks.size > 1 and not spreads_views(self.config, len(plan.labels))

    def fit(self, seen: Seen) -> Fitted:
        """`seen` holds the keys of the texts, which the model keeps."""
        plan = self.plan
        fold_logits = []
        for number, held in enumerate(plan.folds, 1):
            if plan.refits:
                log.info("fold %d of %d, with %d rows held out", number, len(plan.folds), len(held))
            fold, tuned = self._tune(self._fold(f"fold-{number}", held))
            ensemble = self._fit_views(fold, tuned)
            fold_logits.append(self._held_out_logits(ensemble, fold))
        if plan.refits:
            log.info("refitting on all %d rows", len(plan.labels))
            fold = self._fold("refit", held[:0])
            ensemble = self._fit_views(fold, {name: ensemble.views[name] for name in tuned})  # tuning takes too long

        logits = join_logits(fold_logits)
        labels = plan.labels[np.concatenate(plan.folds)]
        fusion = Fusion.fit(logits, labels, plan.class_bias)
        vocabulary, numbers = self.corpus.vocabulary.restricted(self._shared_words(fold))
        model = Model(
            classes=plan.classes,
            vocabulary=vocabulary,
            encoders=self.corpus.encoders,
            options=EncodingOptions.of(self.corpus.config),
            ensemble=ensemble.renumbered(numbers),
            fusion=fusion,
            decision=Decision.fit(self.config, fusion, fusion.scores(logits), labels, plan.labels),
            record=Record(seen, self.metrics.curves, plan.config.model_dump(mode="json")),
            device=self.ranks.device,
        )
        return Fitted(model, logits, labels, dict(self.seconds))

    def validate(self, module: JointModule, fold: Fold) -> tuple[float, float]:
        """The held-out accuracy and loss. A view on frozen vectors is calibrated first, as the fusion will do."""
        if module.tunes and "corpus" in module.members:
            self.corpus.update_unlabelled(fold.data)
        logits = self._held_out_logits(self._ensemble(module.export()), fold, encode_again=module.tunes)
        labels = self.plan.labels[fold.held]

        def score() -> tuple[float, float]:
            scores = np.concatenate(list(logits.values()), axis=1).mean(1)
            if not module.tunes and np.isfinite(scores).all():
                scores = Fusion.fit(logits, labels).scores(logits)
            return fold.data.task.accuracy_and_loss(scores, labels)

        # Ranks on unlike hardware may round differently, and must still stop together.
        return fold.data.ranks.on_main_rank(score)

    def _fold(self, name: str, held: np.ndarray) -> Fold:
        plan = self.plan
        corpus = self.corpus
        rows = np.delete(np.arange(len(plan.labels)), held)
        data = TrainingSet.of(
            self.config,
            corpus.documents,
            plan.labels,
            classes=len(plan.classes),
            widths=corpus.encoders.widths,
            corpus=ChunkedCorpus(corpus.vocabulary, corpus.documents.words, rows, corpus.texts.store, plan.repeats),
            encode_words=corpus.encode_words,
            names=plan.classes,
        )
        return Fold(name, data, held, self.validate)

    def _tune(self, fold: Fold) -> tuple[Fold, dict[str, TrainingModule]]:
        """Tunes the encoders, if the settings ask. Gives the fold with new vectors, and the views that took part."""
        config = self.config
        if not config.tune:
            return fold, {}
        names = [name for name in config.views if name in config.TUNED]
        with self._timing(*names):
            modules = {name: self._training_module(name, fold) for name in names}
            tokens = self.corpus.texts.tokenize(self.corpus.encoders)
            windows = np.max([each.documents.lengths for each in tokens], axis=0)
            most = config.tuning.windows
            if long := int((windows[fold.data.labelled] > most).sum()):
                log.info("%d documents exceed tuning.windows=%d; each step reads a random part", long, most)

            self.corpus.start_tuning()
            log.info("tuning the encoders with: %s", ", ".join(names))
            self.jobs.tune(JointModule(modules, fold.data.task, self.corpus.encoders), tokens, fold)
            return replace(fold, data=self.corpus.finish_tuning(fold.data)), modules

    def _fit_views(self, fold: Fold, tuned: Mapping[str, TrainingModule | View]) -> Ensemble:
        """Fits the views that were not `tuned`, on vectors that stand still, and then the vote."""
        config = self.config
        untuned = [name for name in config.views if name not in tuned]
        ready = dict(tuned)
        if self.is_side_by_side:
            ready |= self._fit_side_by_side(untuned, fold)

        views: dict[str, TrainingModule | View] = {}
        for name in [*tuned, *untuned]:
            with self._timing(name):
                view = ready.pop(name) if name in ready else self._fit_view(name, fold)
                is_done = name not in config.fusion.train
                views[name] = view.export() if is_done and isinstance(view, TrainingModule) else view

        fitted = {name: view for name, view in views.items() if isinstance(view, View)}
        if config.fusion.train:
            log.info("training through the fusion: %s", ", ".join(config.fusion.train))
            with self._timing(*views):
                module = FusedModule(views, fold.data.task, self.ranks.device)
                self.jobs.train("fusion", module, fold)
                fitted = module.export()

        vote = None
        if VOTES_WITH in config.views and config.corpus.voters:
            with self._timing(VOTES_WITH):
                vote = fit_vote(fold.data, config.corpus.voters)
        return self._ensemble({name: fitted[name] for name in config.views}, vote)

    def _training_module(self, name: str, fold: Fold) -> TrainingModule:
        self.ranks.seed(self.config.seed)  # so that a view is the same whatever the other views are
        return VIEWS[name](self.config, fold.data).to(self.ranks.device)

    def _fit_view(self, name: str, fold: Fold) -> TrainingModule:
        log.info("fitting the %s view", name)
        module = self._training_module(name, fold)
        if not module.solve(fold.data):
            self.jobs.train(name, JointModule({name: module}, fold.data.task), fold)
        return module

    def _fit_side_by_side(self, names: list[str], fold: Fold) -> dict[str, TrainingModule]:
        """All ranks build each view and solve it if they can. Any other trains on one rank, beside the rest."""
        modules = {}
        unsolved = {}
        for name in names:
            log.info("fitting the %s view", name)
            with self._timing(name):
                modules[name] = self._training_module(name, fold)
                if not modules[name].solve(fold.data):
                    unsolved[name] = modules[name]
        if unsolved:
            with self._timing(*unsolved):
                self.jobs.train_side_by_side(unsolved, fold, self._training_module)
        return modules

    def _ensemble(self, views: dict[str, View], vote: View | None = None) -> Ensemble:
        return Ensemble(views, vote, WORDS_PER_BATCH_ROW * self.corpus.config.training.batch_size)

    def _held_out_logits(self, ensemble: Ensemble, fold: Fold, encode_again: bool = False) -> Logits:
        """The fold's ranks each score a share of its held-out rows, if need be with the encoders as they now stand."""
        ranks = fold.data.ranks
        texts = self.corpus.texts
        own_chunks = texts.local_chunks(fold.held) if ranks.size > 1 else texts.in_chunks(fold.held)
        local = []
        for rows in own_chunks:
            if not len(rows):
                continue
            documents = self.corpus.documents.take(rows)
            if encode_again:
                documents = replace(documents, vectors=self.corpus.encode_now(rows, "held-out documents").numpy())
            local.append(gather_logits(ensemble.run(documents)))
        return join_logits(chunk for chunks in ranks.all_gather(local) for chunk in chunks)

    def _shared_words(self, fold: Fold) -> np.ndarray:
        """Marks the words and characters that several different texts of the fold's training rows have."""
        corpus = fold.data.corpus.distinct
        is_shared = corpus.frequency >= SHARED
        if corpus.vocabulary.has_unspaced:
            is_shared |= replace(corpus, words=fold.data.documents.terms).frequency >= SHARED
        return is_shared

    @contextmanager
    def _timing(self, *names: str) -> Iterator[None]:
        """Shares the time that passes within this among those views."""
        start = time.perf_counter()
        yield
        for name in names:
            self.seconds[name] += (time.perf_counter() - start) / len(names)

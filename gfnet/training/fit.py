"""A run from corpus to model: encode, tune, fit the views on folds, fuse, and refit on every row."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gfnet.config import Config, scale_to_parts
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
from gfnet.training import loop
from gfnet.training.batches import BatchSampler
from gfnet.training.checkpoints import Checkpoints, identity, with_saved_scale
from gfnet.training.deepspeed_engine import try_users_json
from gfnet.training.encoding import EncodedCorpus, load_encoders
from gfnet.training.joint import FusedModule, JointModule
from gfnet.training.metrics import MetricsLogger, open_metrics
from gfnet.training.rows import Plan, Source, scatter
from gfnet.training.zero import adopt_users_json
from gfnet.views import VIEWS
from gfnet.views.base import TrainingModule, View
from gfnet.views.ensemble import VOTES_WITH, Ensemble, Logits, gather_logits, join_logits
from gfnet.views.training_set import TrainingSet
from gfnet.views.vote import fit_vote
from gfnet_kernels import choose_implementation

ENOUGH_TO_STOP = 100  # held-out rows; fewer would choose an epoch by chance
WORDS_PER_BATCH_ROW = 64  # a call of the fitted views reads this many times `training.batch_size`
LESS_MEMORY = "lower training.batch_size, corpus.page or corpus.voters, or spread the corpus over more ranks"

OnStep = Callable[[loop.StepReport], None] | None


class Fitted(NamedTuple):
    model: Model
    held_out_logits: Logits  # each row's from views that had not seen it
    held_out_targets: np.ndarray
    seconds: dict[str, float]  # that each view took to train


@dataclass(frozen=True)
class Fold:
    """Training rows, and the rows held out from them, of which a refit has none."""

    name: str
    data: TrainingSet
    held: np.ndarray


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
        config = config.model_copy(update={"parts": config.parts or ranks.size, "kernels": kernels})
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

    plan = _scaled(plan)  # the encoders keep the settings from before, so that a rank's calls grow no larger
    checkpoints = Checkpoints(out, identity(plan.config) | plan.identity, encoders.members, ranks, resume)
    corpus = EncodedCorpus(texts, encoders, config)
    # The metrics open last, so that a run which cannot start leaves those of the one before.
    with open_metrics(out if ranks.rank == 0 else None, resume) as metrics:
        return Trainer(plan, corpus, checkpoints, metrics, on_step).fit(seen)


def _scaled(plan: Plan) -> Plan:
    """The plan with the batch and the rates that suit its parts."""
    documents = int(is_labelled(plan.labels).sum()) - len(plan.folds[0])
    config = scale_to_parts(plan.config, documents)
    if config.tune and config.parts != 1:
        tuning = config.tuning
        message = "for %d parts: tuning.batch_size=%d tuning.learning_rate=%g tuning.encoder_learning_rate=%g"
        log.info(message, config.parts, tuning.batch_size, tuning.learning_rate, tuning.encoder_learning_rate)
    return plan._replace(config=config)


class Trainer:
    """Fits the views on one fold after another, then the fusion, and then the views again on every row."""

    def __init__(
        self, plan: Plan, corpus: EncodedCorpus, checkpoints: Checkpoints, metrics: MetricsLogger, on_step: OnStep
    ) -> None:
        self.plan = plan
        self.config = plan.config
        self.corpus = corpus
        self.ranks = corpus.texts.store.ranks
        self.checkpoints = checkpoints
        self.metrics = metrics
        self.on_step = on_step
        self.seconds: dict[str, float] = defaultdict(float)
        self.kept_epochs: dict[str, int] = {}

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
            record=Record(seen, self.metrics.curves, self.config.model_dump(mode="json")),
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
        return self.ranks.on_main_rank(score)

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
        )
        return Fold(name, data, held)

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
            sampler = BatchSampler(fold.data, tokens, config.tuning, config.seed)
            self._run_job("tuning", JointModule(modules, fold.data.task, self.corpus.encoders), sampler, fold, None)
            return replace(fold, data=self.corpus.finish_tuning(fold.data)), modules

    def _fit_views(self, fold: Fold, tuned: Mapping[str, TrainingModule | View]) -> Ensemble:
        """Fits the views that were not `tuned`, on vectors that stand still, and then the vote."""
        config = self.config
        views: dict[str, TrainingModule | View] = {}
        for name in [*tuned, *(name for name in config.views if name not in tuned)]:
            with self._timing(name):
                view = tuned[name] if name in tuned else self._fit_view(name, fold)
                is_done = name not in config.fusion.train
                views[name] = view.export() if is_done and isinstance(view, TrainingModule) else view

        fitted = {name: view for name, view in views.items() if isinstance(view, View)}
        if config.fusion.train:
            log.info("training through the fusion: %s", ", ".join(config.fusion.train))
            with self._timing(*views):
                module = FusedModule(views, fold.data.task, self.ranks.device)
                self._train("fusion", module, fold)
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
            self._train(name, JointModule({name: module}, fold.data.task), fold)
        return module

    def _train(self, name: str, module: JointModule, fold: Fold) -> None:
        """The first fold chooses the epoch. The rest stop there, so that the fusion's weights hold for the refit."""
        schedule = self.config.schedule_of(name)
        if self.plan.refits and len(fold.held) < ENOUGH_TO_STOP:
            self.kept_epochs.setdefault(name, schedule.epochs)
        sampler = BatchSampler(fold.data, [], schedule, self.config.seed)
        self.kept_epochs[name] = self._run_job(name, module, sampler, fold, self.kept_epochs.get(name))

    def _run_job(self, name: str, module: JointModule, sampler: BatchSampler, fold: Fold, epochs: int | None) -> int:
        """Stops after `epochs`, or without that keeps the best epoch on the held-out rows. Returns the one kept."""
        job = loop.Job(
            name=f"{fold.name}-{name}",
            module=module,
            sampler=sampler,
            epochs=epochs or sampler.schedule.epochs,
            validate=None if epochs else partial(self.validate, module, fold),
            held_rows=len(fold.held),
            on_step=self.on_step,
        )
        with memory_advice(f"training {job.name}", self._how_to_shrink(name, sampler)):
            return loop.train(job, self.config, self.checkpoints, self.metrics)

    def _ensemble(self, views: dict[str, View], vote: View | None = None) -> Ensemble:
        return Ensemble(views, vote, WORDS_PER_BATCH_ROW * self.config.training.batch_size)

    def _held_out_logits(self, ensemble: Ensemble, fold: Fold, encode_again: bool = False) -> Logits:
        """Each rank scores its share of the held-out rows, if need be with the encoders as they now stand."""
        local = []
        for rows in self.corpus.texts.local_chunks(fold.held):
            if not len(rows):
                continue
            documents = self.corpus.documents.take(rows)
            if encode_again:
                documents = replace(documents, vectors=self.corpus.encode_now(rows, "held-out documents").numpy())
            local.append(gather_logits(ensemble.run(documents)))
        return join_logits(chunk for chunks in self.ranks.all_gather(local) for chunk in chunks)

    def _shared_words(self, fold: Fold) -> np.ndarray:
        """Marks the words and characters that several different texts of the fold's training rows have."""
        corpus = fold.data.corpus.distinct
        is_shared = corpus.frequency >= SHARED
        if corpus.vocabulary.has_unspaced:
            is_shared |= replace(corpus, words=fold.data.documents.terms).frequency >= SHARED
        return is_shared

    def _how_to_shrink(self, name: str, sampler: BatchSampler) -> str:
        """The settings that make a step of that job smaller."""
        if name != "tuning":
            has_batch_size = hasattr(getattr(self.config, name, None), "batch_size")
            return f"lower {name if has_batch_size else 'training'}.batch_size from {sampler.schedule.batch_size:,}"
        advice = [f"lower tuning.batch_tokens from {sampler.batch_tokens:,}"]
        if not self.config.tuning.recompute:
            advice.append("set tuning.recompute=true")
        if self.ranks.size > 1 and self.config.zero < 3:
            advice.append("set zero=3")
        return ", or ".join(advice)

    @contextmanager
    def _timing(self, *names: str) -> Iterator[None]:
        """Shares the time that passes within this among those views."""
        start = time.perf_counter()
        yield
        for name in names:
            self.seconds[name] += (time.perf_counter() - start) / len(names)

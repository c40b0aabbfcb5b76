"""What the stages of a run share: the encoders, the encoded rows, and the training of views on a fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gfnet.data.labels import is_labelled
from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.encoders.tuning import freeze_lower_layers, recompute_activations
from gfnet.encoders.windows import Windows
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.words import SHARED
from gfnet.hardware.memory import memory_advice
from gfnet.model.model import gather_logits, run_views
from gfnet.progress import log
from gfnet.solvers.fusion import Fusion, accuracy_and_loss
from gfnet.training import loop
from gfnet.training.batches import Planner
from gfnet.training.checkpoints import Checkpoints, identity
from gfnet.training.journal import Journal
from gfnet.training.learner import Learner
from gfnet.training.rows import Plan, Texts
from gfnet.views.base import View
from gfnet.views.documents import Documents, Shape
from gfnet.views.training_set import TrainingSet
from gfnet_kernels import choose_implementation


@dataclass
class Fold:
    """Training rows, and the rows held out from them, of which a refit has none."""

    name: str
    data: TrainingSet
    held: np.ndarray


class Run:
    journal: Journal  # set once it is open, so that a run which cannot start writes nothing

    def __init__(self, plan: Plan, texts: Texts, out: Path | None, resume: bool) -> None:
        self.plan, self.texts, self.config, self.ranks = plan, texts, plan.config, texts.store.ranks
        config, ranks = self.config, self.ranks
        self.encoders = self._load_encoders(config.encoders if config.encodes_documents else ())
        precision = " and ".join(sorted({encoder.arithmetic for encoder in self.encoders.members})) or "fp32"
        kernels = config.implementation or choose_implementation(ranks.device).name
        log.info("%d × %s, %s, %s kernels", ranks.size, ranks.device.type, precision, kernels)
        self.checkpoints = Checkpoints(out, identity(config) | plan.identity, self.encoders.members, ranks, resume)
        self._cached, self._word_encoders = config.cache, self.encoders
        self._word_vectors: dict[str, Tensor] = {}
        self.vocabulary, *words = texts.number()
        self.documents = Documents(words[0], words[1], *self._encode(config.reads_sentences and not config.tune))

    def fold(self, name: str, held: np.ndarray) -> Fold:
        labels, rows = self.plan.labels, np.delete(np.arange(len(self.texts)), held)
        blocks = ChunkedCorpus(self.vocabulary, self.documents.words, rows, self.texts.store, self.plan.repeats)
        shape = Shape(self.encoders.widths, len(self.plan.classes), multilabel=labels.ndim > 1)
        return Fold(name, TrainingSet.of(self.config, self.documents, labels, blocks, shape, self._encode_words), held)

    def shared_words(self, fold: Fold) -> np.ndarray:
        """Marks the words and characters that several different texts of the fold's training rows have."""
        blocks = fold.data.blocks.distinct
        shared = blocks.frequency >= SHARED
        if self.vocabulary.has_unspaced:
            shared |= replace(blocks, words=self.documents.terms).frequency >= SHARED
        return shared

    def held_logits(self, views: Mapping[str, View], fold: Fold, afresh: bool = False) -> dict[str, np.ndarray]:
        """Each rank scores its share of the held-out rows, if need be with the encoders as they now stand."""
        own = []
        for rows in filter(len, self.texts.own_blocks(fold.held)):
            documents = self.documents.take(rows)
            if afresh:
                documents = replace(documents, vectors=self._vectors_now(rows, "held-out documents"))
            own.append(gather_logits(run_views(views, documents.to(self.ranks.device), self.config)))
        blocks = [block for blocks in self.ranks.all_gather(own) for block in blocks]
        return {name: np.concatenate([block[name] for block in blocks]) for name in views}

    def train(
        self, part: str, learner: Learner, fold: Fold, epochs: int | None = None, tokens: Sequence[Windows] = ()
    ) -> int:
        """Stops after `epochs`, or without that keeps the best epoch on the held-out rows. Returns the one kept."""
        planner = Planner(fold.data, list(tokens), self.config.schedule_of(part), self.config.seed)
        validate = None if epochs else partial(self._validate, learner, fold)
        epochs = epochs or planner.schedule.epochs
        job = loop.Job(f"{fold.name}-{part}", learner, planner, epochs, validate, len(fold.held))
        with memory_advice(f"training {job.name}", self._how_to_shrink(part, planner)):
            return loop.train(job, self.config, self.checkpoints, self.journal)

    def tune(self, views: Mapping[str, View], fold: Fold) -> None:
        """Trains the encoders with the views, then encodes the corpus afresh."""
        schedule, tokens, data = self.config.tuning, self.texts.tokenize(self.encoders), fold.data
        windows = np.max([each.documents.lengths for each in tokens], axis=0)
        if long := int((windows[data.labelled] > schedule.windows).sum()):
            log.info("%d documents exceed tuning.windows=%d; each step reads a random part", long, schedule.windows)
        self.encoders.freeze(False)
        if schedule.frozen is not None:
            freeze_lower_layers(self.encoders, schedule.frozen)
        if schedule.recompute:
            recompute_activations(self.encoders)
        log.info("tuning the encoders with: %s", ", ".join(views))
        self._cached, self._word_vectors = False, {}
        self.train("tuning", Learner(views, self.encoders), fold, tokens=tokens)
        self.encoders.freeze(True)
        self.documents = replace(self.documents, **self._encode(self.config.reads_sentences)._asdict())
        fold.data = replace(data, documents=self.documents)
        for page in data.holding.all_pages:
            data.deposit(page, self.documents.vectors[data.holding.rows[page]])

    def _how_to_shrink(self, part: str, planner: Planner) -> str:
        """The settings that make a step of that part smaller."""
        if part != "tuning":
            section = part if hasattr(getattr(self.config, part), "batch_size") else "training"
            return f"lower {section}.batch_size from {planner.schedule.batch_size:,}"
        advice = [f"lower tuning.batch_tokens from {planner.batch_tokens:,}"]
        if not self.config.tuning.recompute:
            advice.append("set tuning.recompute=true")
        if self.ranks.size > 1 and self.config.zero < 3:
            advice.append("set zero=3")
        return ", or ".join(advice)

    def _load_encoders(self, sources: Sequence[str]) -> EncoderStack:
        with memory_advice("loading the encoders", "choose smaller encoders, or another device"):
            return EncoderStack.load(sources, self.config).to(self.ranks.device)

    def _encode(self, sentences: bool) -> Encoded:
        return self.texts.encode(self.encoders, "documents", self._cached, sentences)

    def _vectors_now(self, rows: np.ndarray, what: str) -> Tensor:
        return self.encoders.encode(self.texts.take(rows), what=what, sentences=False).vectors

    def _encode_words(self, words: Sequence[str]) -> tuple[Tensor, list[int]]:
        if not self._word_encoders.members:  # no view reads a document's vector, so the model keeps no encoder
            self._word_encoders = self._load_encoders(self.config.encoders)
        new = [word for word in words if word not in self._word_vectors]
        vectors = (
            Texts.of_first(new, self.texts.store).encode(self._word_encoders, "words", self._cached, False).vectors
        )
        self._word_vectors.update(zip(new, vectors, strict=True))
        stacked = torch.stack([self._word_vectors[word] for word in words]) if words else vectors
        return stacked.to(self.ranks.device), self._word_encoders.widths

    def _refresh_unlabelled(self, data: TrainingSet) -> None:
        """No step encodes them, so they would go on sending what the untuned encoders made of them."""
        rows = data.holding.rows[~is_labelled(data.labels)[data.holding.rows]]
        for block in filter(len, self.texts.in_blocks(rows)):
            data.deposit(data.holding.place[block], self._vectors_now(block, "unlabelled documents"))

    def _validate(self, learner: Learner, fold: Fold) -> tuple[float, float]:
        """The held-out accuracy and loss. A view on frozen vectors is calibrated first, as the fusion will do."""
        tuning = learner.encoders is not None
        if tuning and "corpus" in learner.members:
            self._refresh_unlabelled(fold.data)
        for view in learner.members.values():
            view.refresh()
        logits, labels = self.held_logits(learner.members, fold, tuning), self.plan.labels[fold.held]

        def score() -> tuple[float, float]:
            fused = np.concatenate(list(logits.values()), axis=1).mean(1)
            if not tuning and np.isfinite(fused).all():
                fused = Fusion.fit(logits, labels).scores(logits)
            return accuracy_and_loss(fused, labels)

        return self.ranks.on_main_rank(
            score
        )  # ranks on unlike hardware may round differently, and must still stop together

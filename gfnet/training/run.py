"""What the stages of a run share: the encoders, the encoded rows, and the training of views on a fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from gfnet.config import Config
from gfnet.corpus.split import Split
from gfnet.corpus.words import Vocabulary
from gfnet.encoders.cache import fingerprint
from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.encoders.windows import Windows
from gfnet.model.model import gather_logits, run_views
from gfnet.progress import log
from gfnet.training import loop
from gfnet.training.batches import Planner
from gfnet.training.checkpoints import Checkpoints, identity
from gfnet.training.journal import Note
from gfnet.training.learner import Learner, freeze_lower_layers, recompute_activations
from gfnet.training.ranks import Ranks
from gfnet.views.base import UNLABELLED, Documents, Shape, TrainingSet, View
from gfnet.views.fusion import Fusion
from gfnet_kernels import choose_implementation


@dataclass
class Fold:
    """Training rows, and the rows held out from them, of which a refit has none."""

    name: str
    data: TrainingSet
    texts: list[str]
    held: Documents
    held_texts: list[str]
    held_labels: np.ndarray

    def held_logits(self, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        return gather_logits(run_views(views, self.held))


class Run:
    note: Note  # set once the journal is open, so that a run which cannot start writes nothing

    def __init__(self, config: Config, split: Split, ranks: Ranks, out: Path | None, resume: bool) -> None:
        self.config, self.classes, self.ranks, self.rows = config, split.classes, ranks, split.rows
        self.encoders = EncoderStack.load(config.encoders if config.encodes_documents else (), config).to(ranks.device)
        precision = " and ".join(sorted({encoder.arithmetic for encoder in self.encoders.members})) or "fp32"
        kernels = choose_implementation(ranks.device).name
        log.info("%d × %s, %s, %s kernels", ranks.size, ranks.device.type, precision, kernels)
        numbers = {label: number for number, label in enumerate(split.classes)}
        self.labels = np.array([UNLABELLED if label is None else numbers[label] for label in self.rows.labels])
        facts = identity(config, split, [fingerprint(encoder) for encoder in self.encoders.members]) if out else {}
        self.checkpoints = Checkpoints(out, facts, ranks, resume)
        self._cached, self._word_encoders = config.cache, self.encoders
        self._word_vectors: dict[str, Tensor] = {}
        self._encoded = self._encode(self.rows.texts, "documents")

    def fold(self, name: str, held: np.ndarray) -> Fold:
        train = np.setdiff1d(np.arange(len(self.rows)), held)
        texts, held_texts = self.rows.take(train).texts, self.rows.take(held).texts
        vocabulary, words = Vocabulary.learn(texts)
        documents = Documents(words, vocabulary.spell_out(texts, words), *self._encoded.take(train))
        shape = Shape(self.encoders.widths, len(self.classes))
        data = TrainingSet(documents, self.labels[train], vocabulary, shape, self._encode_words)
        held_documents = Documents.read(held_texts, vocabulary, self._encoded.take(held))
        return Fold(name, data, texts, held_documents, held_texts, self.labels[held])

    def train(
        self, part: str, learner: Learner, fold: Fold, epochs: int | None = None, tokens: Sequence[Windows] = ()
    ) -> int:
        """Stops after `epochs`, or without that keeps the best epoch on the held-out rows. Returns the one kept."""
        planner = Planner(fold.data, list(tokens), self.config.schedule_of(part), self.ranks, self.config.seed)
        validate = None if epochs else partial(self._validate, learner, fold)
        job = loop.Job(f"{fold.name}-{part}", learner, planner, epochs or planner.schedule.epochs, validate)
        return loop.train(job, self.config, self.checkpoints, self.note)

    def tune(self, views: Mapping[str, View], fold: Fold) -> None:
        """Trains the encoders with the views, then encodes the fold afresh."""
        schedule, tokens = self.config.tuning, self.encoders.tokenize(fold.texts)
        windows = np.max([each.documents.lengths for each in tokens], axis=0)
        if long := int((windows[fold.data.labelled] > schedule.windows).sum()):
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
        vectors, sentences = self._encode(fold.texts, "documents")
        fold.data.documents.vectors.copy_(vectors)  # in place, since the corpus view holds the bank
        fold.data = replace(fold.data, documents=replace(fold.data.documents, sentences=sentences))
        self._encode_held(fold)

    def _encode(self, texts: Sequence[str], what: str) -> Encoded:
        return self.ranks.encode(self.encoders, texts, what, self._cached, self.config.reads_sentences)

    def _encode_held(self, fold: Fold) -> None:
        fold.held = replace(fold.held, **self._encode(fold.held_texts, "held-out")._asdict())

    def _encode_words(self, words: Sequence[str]) -> tuple[Tensor, list[int]]:
        if not self._word_encoders.members:  # no view reads a document's vector, so the model keeps no encoder
            self._word_encoders = EncoderStack.load(self.config.encoders, self.config).to(self.ranks.device)
        new = [word for word in words if word not in self._word_vectors]
        vectors = self.ranks.encode(self._word_encoders, new, "words", self._cached).vectors
        self._word_vectors.update(zip(new, vectors, strict=True))
        return torch.stack(
            [self._word_vectors[word] for word in words]
        ) if words else vectors, self._word_encoders.widths

    def _validate(self, learner: Learner, fold: Fold) -> tuple[float, float]:
        """The held-out accuracy and loss. A view on frozen vectors is calibrated first, as the fusion will do."""
        if learner.encoders is not None:
            self._encode_held(fold)
        for view in learner.members.values():
            view.refresh()
        logits = fold.held_logits(learner.members)
        fused = np.concatenate(list(logits.values()), axis=1).mean(1)
        if learner.encoders is None and np.isfinite(fused).all():
            fused = sum(Fusion.fit(logits, fold.held_labels).shares(logits).values())
        truth = np.take_along_axis(log_softmax(fused, axis=1), fold.held_labels[:, None], axis=1)
        scores = [np.mean(fused.argmax(1) == fold.held_labels), -truth.mean(dtype=float)]
        # Ranks on unlike hardware may round differently, and must still stop at the same epoch.
        accuracy, loss = self.ranks.sum(
            torch.tensor(scores, device=self.ranks.device) * (self.ranks.rank == 0)
        ).tolist()
        return accuracy, loss

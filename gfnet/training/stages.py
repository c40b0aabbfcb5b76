"""A run from corpus to model: encode, tune, fit the remaining views, fuse."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from gfnet.config import Config
from gfnet.corpus.read import Corpus
from gfnet.corpus.split import Split
from gfnet.corpus.words import Vocabulary
from gfnet.encoders.stack import EncoderStack
from gfnet.model.model import Model, gather_logits, run_views
from gfnet.progress import log
from gfnet.training import loop
from gfnet.training.batches import Planner
from gfnet.training.learner import Learner, freeze_lower_layers
from gfnet.training.ranks import Ranks
from gfnet.views import VIEWS
from gfnet.views.base import UNLABELLED, ConvexView, Documents, Shape, TrainingSet, View
from gfnet.views.fusion import Fusion
from gfnet_kernels import choose_implementation


class Fitted(NamedTuple):
    model: Model
    held_out_logits: dict[str, np.ndarray]


def _class_numbers(corpus: Corpus, classes: list[str]) -> np.ndarray:
    numbers = {label: number for number, label in enumerate(classes)}
    return np.array([UNLABELLED if label is None else numbers[label] for label in corpus.labels])


class _Run:
    """What the stages share."""

    def __init__(self, config: Config, split: Split, ranks: Ranks) -> None:
        self.config, self.split, self.ranks = config, split, ranks
        self.encoders = EncoderStack.load(config.encoders if config.uses_encoders else (), config).to(ranks.device)
        precision = "bf16" if any(encoder.bf16 for encoder in self.encoders.members) else "fp32"
        kernel = choose_implementation(ranks.device).name
        log.info("%d × %s, %s, graph attention by %s", ranks.size, ranks.device.type, precision, kernel)

        encode = partial(ranks.encode, self.encoders, cached=config.cache)
        vocabulary, words = Vocabulary.learn(split.train.texts)
        self.data = TrainingSet(
            Documents(words, encode(split.train.texts, "documents")),
            _class_numbers(split.train, split.classes),
            vocabulary,
            Shape(self.encoders.widths, len(split.classes)),
            partial(encode, what="words"),
        )
        self.held_labels = _class_numbers(split.held, split.classes)
        if not config.tune:
            self.held = self.read_held(cached=config.cache)

    def read_held(self, cached: bool = False) -> Documents:
        texts = self.split.held.texts
        return Documents(
            self.data.vocabulary.number(texts), self.ranks.encode(self.encoders, texts, "held-out", cached)
        )

    def held_logits(self, views: Mapping[str, View]) -> dict[str, np.ndarray]:
        for view in views.values():
            view.eval().refresh()
        return gather_logits(run_views(views, self.held))

    def validate(self, views: Mapping[str, View], tuning: bool) -> tuple[float, float]:
        if tuning:
            self.held = self.read_held()
        logits = torch.from_numpy(np.concatenate(list(self.held_logits(views).values()), axis=1)).mean(1)
        labels = torch.from_numpy(self.held_labels)
        scores = torch.stack([(logits.argmax(1) == labels).float().mean(), functional.cross_entropy(logits, labels)])
        # Ranks on unlike hardware may round differently, and must still stop at the same epoch.
        accuracy, loss = self.ranks.sum(scores.to(self.ranks.device) * (self.ranks.rank == 0)).tolist()
        return accuracy, loss

    def tune(self, views: Mapping[str, View]) -> None:
        """Trains the encoders with the views that read them, then encodes everything afresh."""
        schedule, tokens = self.config.tuning, self.encoders.tokenize(self.split.train.texts)
        windows = np.max([each.documents.lengths for each in tokens], axis=0)
        if long := int((windows[self.data.labelled] > schedule.windows).sum()):
            log.info("%d documents exceed tuning.windows=%d; each step reads a random part", long, schedule.windows)
        if schedule.frozen is not None:
            freeze_lower_layers(self.encoders, schedule.frozen)
        log.info("tuning the encoders with: %s", ", ".join(views))
        planner = Planner(self.data, tokens, schedule, self.ranks, self.config.seed)
        loop.train(Learner(views, self.encoders), planner, partial(self.validate, views, True), self.config.zero)
        self.data.documents.vectors.copy_(self.ranks.encode(self.encoders, self.split.train.texts, "documents"))
        self.held = self.read_held()

    def fit_view(self, name: str, view: View) -> None:
        """Trains one view on vectors that stand still."""
        log.info("fitting the %s view", name)
        if isinstance(view, ConvexView):
            view.solve(self.data.documents.take(self.data.labelled), self.data.labels[self.data.labelled])
        else:
            planner = Planner(self.data, [], self.config.training, self.ranks, self.config.seed)
            loop.train(
                Learner({name: view}, None), planner, partial(self.validate, {name: view}, False), self.config.zero
            )


def fit(config: Config, split: Split, ranks: Ranks) -> Fitted:
    """Every rank calls this with the same arguments and gets the same model."""
    run = _Run(config, split, ranks)
    torch.manual_seed(config.seed)
    views: dict[str, View] = {name: VIEWS[name].prepare(config, run.data).to(ranks.device) for name in config.views}
    joint = {name: view for name, view in views.items() if config.tune and view.reads_vectors}
    if joint:
        run.tune(joint)
    for name, view in views.items():
        if name not in joint:
            run.fit_view(name, view)
    logits = run.held_logits(views)
    fusion = Fusion.fit(logits, run.held_labels)
    return Fitted(Model(config, split.classes, run.data.vocabulary, run.encoders, views, fusion, ranks.device), logits)

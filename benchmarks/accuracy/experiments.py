"""Every experiment, by name. Each trains on a corpus's training rows alone, and is scored on its test rows."""

import json
import subprocess
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import beside_commit
from benchmarks.accuracy.results import ROOT
from benchmarks.timing import load_corpus, seconds_of
from gfnet.analysis.metrics import score_model
from gfnet.comparison.ablations import changed
from gfnet.comparison.candidates import FUSION, FusedViews, ablated_models, views_and_fusions
from gfnet.comparison.table import compare
from gfnet.config import make_config, read_settings
from gfnet.data.corpus import Corpus
from gfnet.data.labels import to_targets
from gfnet.data.split import make_split
from gfnet.distributed import Ranks
from gfnet.hardware import default_device
from gfnet.training.fit import fit
from gfnet.views.registry import usable_views

Result = dict[str, Any]

SEEDS = (0, 1, 2)
CORPORA = ("mr", "ohsumed", "r52", "clinc150", "20ng")
# A corpus, and how many of its rows keep their labels: of each class, or in all.
FEW_LABELS = (
    ("clinc150", 5, "each"),
    ("ohsumed", 336, "all"),
    ("r52", 653, "all"),
    ("mr", 200, "all"),
    ("r52", 5, "each"),
)
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SETFIT_STEPS = 1875  # one epoch of its paper's pairs, at 5 labels for each of 150 classes
BEFORE = "ca4f477"  # the last commit without the kernel, names and neighbours views
# A file in configs/, and the corpora that it runs on.
PAPERS = {
    "cographnet": ("mr", "ohsumed", "r52"),
    "cographnet-sentence-encoders": ("mr", "ohsumed", "r52"),
    "deep-fusion-small": ("mr", "ohsumed"),
}


def keep_labels(corpus: Corpus, count: int, of: str, seed: int) -> tuple[Corpus, Corpus]:
    """Random rows with their labels, `count` of `"each"` class or in `"all"`, and the other rows without theirs."""
    taken: Counter = Counter()
    is_kept = np.zeros(len(corpus), bool)
    for row in np.random.default_rng(seed).permutation(len(corpus)):
        group = corpus.labels[row] if of == "each" else of
        taken[group] += 1
        is_kept[row] = taken[group] <= count
    others = corpus.take(np.flatnonzero(~is_kept))
    return corpus.take(np.flatnonzero(is_kept)), Corpus(others.texts, [None] * len(others))


def views_and_fusion(options: Namespace, name: str, file: str, seeds: tuple[int, ...]) -> Result:
    """What `gfnet compare --no-baselines` gives for a file of settings."""
    train, test = _load(options, name)
    config = make_config(read_settings(ROOT / "configs" / f"{file}.yaml"))
    classes = sorted(set(train.labels))
    config = changed(config, {"views": usable_views(config.views, classes, to_targets(train.labels, classes))})
    candidates = views_and_fusions(config)
    if config.tune:
        for encoder in config.encoders:
            alone = changed(config, {"views": ["encoder"], "encoders": [encoder]})
            candidates[f"{encoder} alone"] = FusedViews(alone, alone.views)
    models = compare(candidates, partial(make_split, train, config.held_out), test, seeds, Ranks(default_device()))
    for scores in models.values():
        del scores["seconds"]  # these experiments need no quiet machine
    return models


def few_labels(options: Namespace, name: str, count: int, of: str, seed: int) -> Result:
    """The test accuracies of `fast` on a few labelled rows, without the other texts and with them."""
    train, test = _load(options, name)
    labelled, unlabelled = keep_labels(train, count, of, seed)
    config = make_config()
    accuracies = {}
    for case, texts, ablation in (("without", None, "no-names-view"), ("with", unlabelled, "no-spreading")):
        candidates = {FUSION: FusedViews(config, config.views), **ablated_models(config, [ablation])}
        split = partial(make_split, labelled, config.held_out, unlabelled=texts)
        scores = compare(candidates, split, test, [seed], Ranks(default_device()))
        accuracies[case] = scores[FUSION]["accuracy"]
        accuracies[ablation] = scores[ablation]["accuracy"]
    return accuracies


def aiming_at_f1(options: Namespace, name: str) -> Result:
    """The F1 of `fast`, on a corpus for which that is the default aim."""
    train, test = _load(options, name)
    model = fit(make_config(), make_split(train, 0.1, 0), Ranks(default_device())).model
    scores = score_model(model, model.logits(test.texts, cached=True), test.labels)
    return {metric: scores[metric] for metric in ("micro_f1", "macro_f1")}


def gfnet_beside_setfit(options: Namespace, count: int) -> Result:
    """`fast` on MiniLM alone, with no cached vector and no unlabelled text. The time includes loading the encoder."""
    train, test = _load(options, "clinc150")
    labelled, _ = keep_labels(train, count, "each", seed=0)
    config = make_config({"encoders": MINILM, "cache": False})
    models = []
    seconds = seconds_of(
        lambda: models.append(fit(config, make_split(labelled, 0.1, 0), Ranks(default_device())).model)
    )
    [model] = models
    return {"accuracy": score_model(model, model.logits(test.texts), test.labels)["accuracy"], "seconds": seconds}


def setfit(options: Namespace, count: int) -> Result:
    """SetFit on the same encoder and rows."""
    train, test = _load(options, "clinc150")
    labelled, _ = keep_labels(train, count, "each", seed=0)
    job = {"encoder": MINILM, "steps": SETFIT_STEPS}
    for side, corpus in (("train", labelled), ("test", test)):
        job[side] = {"text": corpus.texts, "label": corpus.labels}
    command = [options.setfit_python, Path(__file__).with_name("setfit_peer.py")]
    return json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))


def training_time(options: Namespace, name: str) -> Result:
    """The seconds of `gfnet train` on cached vectors and its test accuracy, now and at the commit `BEFORE`."""
    corpus = options.data.absolute() / name
    result = {}
    with tempfile.TemporaryDirectory() as earlier:
        beside_commit.extract(BEFORE, Path(earlier))
        for side, checkout in (("before", Path(earlier)), ("now", ROOT)):
            beside_commit.warm_up(checkout, corpus)
            seconds, percent = beside_commit.measure(checkout, corpus, seed=0)
            result[side] = {"seconds": seconds, "accuracy": percent / 100}
    return result


def experiments(options: Namespace) -> dict[str, Callable[[], Result]]:
    """By name, what runs each."""
    runs: dict[str, Callable[[], Result]] = {}
    for name in CORPORA:
        runs[f"fast/{name}"] = partial(views_and_fusion, options, name, "fast", SEEDS)
    for name, count, of in FEW_LABELS:
        for seed in SEEDS:
            runs[f"few/{name}-{count}/{seed}"] = partial(few_labels, options, name, count, of, seed)
    for name in ("goemotions", "sadness"):
        runs[f"f1/{name}"] = partial(aiming_at_f1, options, name)
    for count in (5, 10):
        runs[f"setfit/{count}/gfnet"] = partial(gfnet_beside_setfit, options, count)
        runs[f"setfit/{count}/peer"] = partial(setfit, options, count)
    for name in ("mr", "ohsumed"):
        runs[f"time/{name}"] = partial(training_time, options, name)
    for file, names in PAPERS.items():
        for name in names:
            runs[f"{file}/{name}"] = partial(views_and_fusion, options, name, file, SEEDS[:1])
    return runs


def _load(options: Namespace, name: str) -> tuple[Corpus, Corpus]:
    return load_corpus(options.data, name, "train"), load_corpus(options.data, name, "test")

"""Divides a corpus into training and held-out rows."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gfnet.corpus.read import Corpus
from gfnet.errors import GfnetError
from gfnet.progress import log

MAX_CLASSES = 2000
ENOUGH_HELD = 300  # to fit a handful of fusion weights


@dataclass(frozen=True)
class Split:
    train: Corpus  # labelled or not; holds every class
    held: Corpus  # all labelled
    classes: list[str]
    given: bool = False  # the user chose the held-out rows, so nothing may train on them

    @property
    def rows(self) -> Corpus:
        return self.train + self.held

    def folds(self, share: float, seed: int, most: int) -> list[np.ndarray]:
        """Disjoint sets of `rows` to hold out in turn: `held`, and more while they add up to too few."""
        rows = self.rows
        folds = [list(range(len(self.train), len(rows)))]
        while len(folds) < most and sum(map(len, folds)) < ENOUGH_HELD:
            if not (fold := _choose(rows, share, seed, set(chain(*folds)))):
                break
            folds.append(sorted(fold))
        return list(map(np.array, folds))


def _choose(corpus: Corpus, share: float, seed: int, taken: Set[int] = frozenset()) -> set[int]:
    copies: dict[str, list[int]] = defaultdict(list)
    for row, (text, label) in enumerate(zip(corpus.texts, corpus.labels, strict=True)):
        if label is not None and row not in taken:
            copies[text].append(row)
    groups = list(copies.values())

    sizes = Counter(corpus.labels)
    room = {label: min(size - 1, max(1, round(share * size))) for label, size in sizes.items()}
    held: set[int] = set()
    for number in np.random.default_rng(seed).permutation(len(groups)):
        labels = Counter(corpus.labels[row] for row in groups[number])
        if all(room[label] > 0 and count < sizes[label] for label, count in labels.items()):
            held.update(groups[number])
            for label, count in labels.items():
                room[label] -= count
                sizes[label] -= count
    return held


def hold_out(corpus: Corpus, share: float, seed: int) -> tuple[Corpus, Corpus]:
    """Training and held-out rows, each in the corpus's order.

    About `share` of each class is held out: one row at least, but never its last. Equal texts go
    to the same side, and unlabelled rows always train.
    """
    held = _choose(corpus, share, seed)
    return corpus.take(row for row in range(len(corpus)) if row not in held), corpus.take(sorted(held))


def _warn_of_lookalikes(classes: list[str]) -> None:
    spellings = defaultdict(list)
    for label in classes:
        spellings["".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")].append(label)
    for alike in spellings.values():
        if len(alike) > 1:
            log.warning("the labels %s count as different classes; spell them alike if they are one", alike)


def make_split(
    corpus: Corpus, share: float, seed: int, valid: Corpus | None = None, unlabelled: Corpus | None = None
) -> Split:
    """Holds out `valid` if it is given, else a share of the corpus. Refuses what cannot train."""
    classes = sorted(set(corpus.given_labels))
    if len(classes) < 2:
        raise GfnetError(f"training needs two classes or more; the labels are {classes}")
    if len(classes) > MAX_CLASSES:
        raise GfnetError(
            f"{len(classes):,} classes are past the limit of {MAX_CLASSES:,}; is --label the right column?"
        )
    if not any(corpus.texts):
        raise GfnetError("every text is empty; is --text the right column?")

    _warn_of_lookalikes(classes)
    train, held = hold_out(corpus, share, seed) if valid is None else (corpus, valid.labelled())
    if not len(held):
        raise GfnetError(
            "no row can be held out, as no class has two different texts" if valid is None else "--valid has no labels"
        )
    if unknown := sorted(set(held.given_labels) - set(classes)):
        raise GfnetError(f"--valid has the label {unknown[0]!r}, which no training row has")
    if unlabelled is not None:
        train += unlabelled
    blank = train.labels.count(None)
    counts = len(classes), len(train) - blank, blank, len(held)
    log.info("{:,} classes; {:,} labelled, {:,} unlabelled and {:,} held-out documents".format(*counts))
    return Split(train, held, classes, given=valid is not None)

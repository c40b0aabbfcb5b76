"""Divides a corpus into training and held-out rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import text_keys
from gfnet.data.labels import count_classes, lookalikes, measurements_among
from gfnet.errors import GfnetError
from gfnet.progress import log

MAX_CLASSES = 2000
ENOUGH_HELD = 300  # to fit a handful of fusion weights
# Rows, and labels outside the largest class. A large corpus makes do with fewer labels, since its folds are dear.
ENOUGH_FOR_F1 = ((ENOUGH_HELD, 1000), (3000, 100))


@dataclass(frozen=True)
class Split:
    train: Corpus  # labelled or not; holds every class
    held: Corpus  # all labelled
    classes: list[str]
    given: bool = False  # the user chose the held-out rows, so nothing may train on them

    @property
    def rows(self) -> Corpus:
        return self.train + self.held

    def folds(self, share: float, seed: int, most: int | None, for_f1: bool = False) -> list[np.ndarray]:
        """Disjoint sets of `rows` to hold out in turn: `held`, and more while they add up to too few.

        To aim at F1, they must also hold enough of the smaller classes.
        """
        rows = self.rows
        folds = [list(range(len(self.train), len(rows)))]
        while len(folds) < (most or usual_folds(for_f1)):
            held = list(chain(*folds))
            if are_enough(len(held), count_classes(rows.labels[row] for row in held).values(), for_f1):
                break
            if not (fold := _choose(rows, share, seed, set(held))):
                break
            folds.append(sorted(fold))
        return list(map(np.array, folds))


def usual_folds(for_f1: bool) -> int:
    return 10 if for_f1 else 5


def are_enough(rows: float, sizes: Collection[float], for_f1: bool) -> bool:
    """Whether that many held-out rows, with classes of those sizes, can fit the fusion and the decision."""
    if not for_f1:
        return rows >= ENOUGH_HELD
    outside_the_largest = sum(sizes) - max(sizes, default=0)
    return any(rows >= least_rows and outside_the_largest >= labels for least_rows, labels in ENOUGH_FOR_F1)


def _strata(corpus: Corpus) -> list[str | None]:
    """Each row's class, or the rarest of several."""
    sizes = count_classes(corpus.labels)
    return [
        min(label, key=sizes.__getitem__, default="") if isinstance(label, tuple) else label for label in corpus.labels
    ]


def _choose(corpus: Corpus, share: float, seed: int, taken: Set[int] = frozenset()) -> set[int]:
    strata, copies = _strata(corpus), defaultdict(list)
    for row, (key, stratum) in enumerate(zip(text_keys(corpus.texts).tolist(), strata, strict=True)):
        if stratum is not None and row not in taken:
            copies[key].append(row)
    groups = list(copies.values())

    sizes = Counter(strata)
    room = {label: min(size - 1, max(1, round(share * size))) for label, size in sizes.items()}
    held: set[int] = set()
    for group in map(groups.__getitem__, np.random.default_rng(seed).permutation(len(groups)).tolist()):
        if room[strata[group[0]]] <= 0:
            continue
        labels = Counter(strata[row] for row in group)
        if all(room[label] > 0 and count < sizes[label] for label, count in labels.items()):
            held.update(group)
            for label, count in labels.items():
                room[label] -= count
                sizes[label] -= count
    return held


def hold_out(corpus: Corpus, share: float, seed: int) -> tuple[Corpus, Corpus]:
    """Training and held-out rows, each in the corpus's order.

    About `share` of each class is held out: one row at least, but never its last. Texts that differ at
    most in case and spacing go to the same side, and unlabelled rows always train.
    """
    held = _choose(corpus, share, seed)
    return corpus.take(row for row in range(len(corpus)) if row not in held), corpus.take(sorted(held))


def make_split(
    corpus: Corpus,
    share: float,
    seed: int,
    valid: Corpus | None = None,
    unlabelled: Corpus | None = None,
    classes: list[str] | None = None,
    as_classes: bool = False,
) -> Split:
    """Holds out `valid` if it is given, else a share of the corpus. Refuses what cannot train.

    With `as_classes`, numbers are classes even if they look like measurements.
    """
    classes = sorted(classes or count_classes(corpus.labels))
    if len(classes) < 2:
        raise GfnetError(f"training needs two classes or more; the labels are {classes}")
    if not as_classes and (examples := measurements_among(count_classes(corpus.labels))):
        raise GfnetError(
            f"the labels look like measurements, such as {' and '.join(examples)}, and gfnet fits no regression; "
            "group them into a few classes, or pass --as-classes (the setting as_classes) to make each value a class"
        )
    if len(classes) > MAX_CLASSES:
        raise GfnetError(
            f"{len(classes):,} classes are past the limit of {MAX_CLASSES:,}; is --label the right column?"
        )
    if not any(corpus.texts):
        raise GfnetError("every text is empty; is --text the right column?")

    for alike in lookalikes(classes):
        log.warning("the labels %s count as different classes; spell them alike if they are one", alike)
    if valid is not None and valid.multilabel != corpus.multilabel:
        if valid.multilabel:
            raise GfnetError("--valid has several labels a row, and the training rows have one")
        valid = valid.as_multilabel()
    train, held = hold_out(corpus, share, seed) if valid is None else (corpus, valid.labelled())
    if not len(held):
        raise GfnetError(
            "no row can be held out, as no class has two different texts" if valid is None else "--valid has no labels"
        )
    if unknown := sorted(count_classes(held.labels).keys() - classes):
        raise GfnetError(f"--valid has the label {unknown[0]!r}, which no training row has")
    if unlabelled is not None:
        train += unlabelled
    blank = train.labels.count(None)
    counts = len(classes), len(train) - blank, blank, len(held)
    log.info("{:,} classes; {:,} labelled, {:,} unlabelled and {:,} held-out documents".format(*counts))
    return Split(train, held, classes, given=valid is not None)

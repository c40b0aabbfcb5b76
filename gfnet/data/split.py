"""Divides a corpus into training and held-out rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import count

import numpy as np

from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import text_keys
from gfnet.data.labels import count_classes, lookalikes, measurements_among
from gfnet.data.ragged import Ragged, offsets_of
from gfnet.data.store import Store
from gfnet.errors import GfnetError
from gfnet.progress import log

MAX_CLASSES = 2000
ENOUGH_HELD = 300  # to fit a handful of fusion weights
# Rows, and labels outside the largest class. A large corpus makes do with fewer labels, since its folds are dear.
ENOUGH_FOR_F1 = ((ENOUGH_HELD, 1000), (3000, 100))
GROUPS_AT_ONCE = 2**14


@dataclass(frozen=True)
class Split:
    """A corpus, ready to train on.

    Attributes:
        train: rows with and without labels. It holds every class.
        held: the held-out rows, which all have labels.
        classes: the class names, sorted.
        given: whether the user chose the held-out rows, so that nothing may train on them.
    """

    train: Corpus
    held: Corpus
    classes: list[str]
    given: bool = False

    @property
    def rows(self) -> Corpus:
        """The training rows, followed by the held-out ones."""
        return self.train + self.held

    def folds(self, share: float, seed: int, most: int | None, for_f1: bool = False) -> list[np.ndarray]:
        """Disjoint sets of `rows`, by number, to hold out in turn: `held`, and more while they add up to too few.

        Args:
            share: of each class, in each further fold.
            seed: chooses the rows.
            most: the limit on the number of folds. By default, `usual_folds`.
            for_f1: whether the folds must also hold enough of the smaller classes to aim at F1.
        """
        rows = self.rows
        most = most or usual_folds(for_f1)
        folds = [np.arange(len(self.train), len(rows))]
        while len(folds) < most:
            taken = np.concatenate(folds)
            sizes = count_classes(rows.labels[row] for row in taken)
            if are_enough(len(taken), sizes.values(), for_f1):
                break
            fold = _choose_held_out(rows, share, seed, taken)
            if not len(fold):
                break
            folds.append(fold)
        return folds


@dataclass(frozen=True)
class SharedReading:
    """A corpus that all ranks of a run read together.

    Attributes:
        read: every rank calls it, with a store for the texts. It gives a function that makes the split, which only the
            main rank calls.
    """

    read: Callable[[Store], Callable[[], Split]]


def usual_folds(for_f1: bool) -> int:
    """The most folds, unless the settings name a number."""
    return 10 if for_f1 else 5


def are_enough(rows: float, sizes: Collection[float], for_f1: bool) -> bool:
    """Whether that many held-out rows, with classes of those sizes, can fit the fusion and the decision."""
    if not for_f1:
        return rows >= ENOUGH_HELD
    outside_the_largest = sum(sizes) - max(sizes, default=0)
    return any(rows >= least_rows and outside_the_largest >= least_labels for least_rows, least_labels in ENOUGH_FOR_F1)


def hold_out(corpus: Corpus, share: float, seed: int) -> tuple[Corpus, Corpus]:
    """Training and held-out rows, each in the corpus's order.

    About `share` of each class is held out: one row at least, but never its last. Texts that differ at
    most in case and spacing go to the same side, and unlabelled rows always train.
    """
    held = _choose_held_out(corpus, share, seed, taken=np.arange(0))
    training = np.delete(np.arange(len(corpus)), held)
    return corpus.take(training), corpus.take(held)


def make_split(
    corpus: Corpus,
    share: float,
    seed: int,
    valid: Corpus | None = None,
    unlabelled: Corpus | None = None,
    classes: list[str] | None = None,
    as_classes: bool = False,
) -> Split:
    """Checks that a corpus can train, and holds out some of its rows.

    Args:
        corpus: the training rows.
        share: of each class to hold out, unless `valid` is given.
        seed: chooses those rows.
        valid: the user's own held-out rows.
        unlabelled: more training rows, without labels.
        classes: the class names. By default, those that the labels name.
        as_classes: whether numbers are classes even if they look like measurements.

    Raises:
        GfnetError: if the corpus cannot train, or `valid` does not suit it.
    """
    classes = sorted(classes or count_classes(corpus.labels))
    _check_trainable(corpus, classes, as_classes)
    for alike in lookalikes(classes):
        log.warning("the labels %s count as different classes; spell them alike if they are one", alike)

    if valid is None:
        train, held = hold_out(corpus, share, seed)
        if not len(held):
            raise GfnetError("no row can be held out, as no class has two different texts")
    else:
        train = corpus
        held = _validation_rows(valid, corpus)
    unknown = sorted(count_classes(held.labels).keys() - classes)
    if unknown:
        raise GfnetError(f"--valid has the label {unknown[0]!r}, which no training row has")
    if unlabelled is not None:
        train += unlabelled

    without_label = train.labels.count(None)
    with_label = len(train) - without_label
    log.info(
        f"{len(classes):,} classes; {with_label:,} labelled, {without_label:,} unlabelled "
        f"and {len(held):,} held-out documents"
    )
    return Split(train, held, classes, given=valid is not None)


def _check_trainable(corpus: Corpus, classes: list[str], as_classes: bool) -> None:
    if len(classes) < 2:
        raise GfnetError(f"training needs two classes or more; the labels are {classes}")
    if not as_classes:
        examples = measurements_among(count_classes(corpus.labels))
        if examples:
            raise GfnetError(
                f"the labels look like measurements, such as {' and '.join(examples)}, and gfnet fits no regression; "
                "group them into a few classes, or pass --as-classes (the setting as_classes) "
                "to make each value a class"
            )
    if len(classes) > MAX_CLASSES:
        raise GfnetError(
            f"{len(classes):,} classes are past the limit of {MAX_CLASSES:,}; is --label the right column?"
        )
    if not any(corpus.texts):
        raise GfnetError("every text is empty; is --text the right column?")


def _validation_rows(valid: Corpus, train: Corpus) -> Corpus:
    """The labelled rows of `valid`, with labels of the training rows' kind."""
    if train.multilabel:
        valid = valid.as_multilabel()
    elif valid.multilabel:
        raise GfnetError("--valid has several labels a row, and the training rows have one")
    held = valid.labelled()
    if not len(held):
        raise GfnetError("--valid has no labels")
    return held


def _strata(corpus: Corpus) -> np.ndarray:
    """[rows]: a number for each row's class, or the rarest of several. No class and no label have a number each."""
    sizes = count_classes(corpus.labels)
    numbers: dict[str | None, int] = defaultdict(count().__next__)
    stratum_of = {}
    for label in dict.fromkeys(corpus.labels):
        name = min(label, key=sizes.__getitem__, default="") if isinstance(label, tuple) else label
        stratum_of[label] = numbers[name]
    return np.fromiter(map(stratum_of.__getitem__, corpus.labels), np.int32, len(corpus))


def _groups_of_copies(corpus: Corpus, taken: np.ndarray) -> Ragged:
    """The labelled rows that are not taken, with those that have the same text together, in order of appearance."""
    is_free = corpus.has_label
    is_free[taken] = False
    rows = np.flatnonzero(is_free)
    keys = text_keys(corpus.texts)[rows]
    by_key = np.argsort(keys, kind="stable")
    _, sizes = np.unique(keys, return_counts=True)
    groups = Ragged(rows[by_key], offsets_of(sizes))
    first_rows = groups.values[groups.offsets[:-1]]
    return groups.take(np.argsort(first_rows))


def _choose_held_out(corpus: Corpus, share: float, seed: int, taken: np.ndarray) -> np.ndarray:
    """Takes groups of copies in a random order, for as long as their strata have room and keep a training row.

    It gives their rows in rising order, and none of them is among the rows that are `taken`.
    """
    strata = _strata(corpus)
    groups = _groups_of_copies(corpus, taken)
    left = np.bincount(strata)  # each stratum's rows that still train
    wanted = np.maximum(1, np.round(share * left)).astype(np.int64)
    room = np.minimum(wanted, left - 1)  # and how many more it should give

    is_held = np.zeros(len(corpus), bool)
    order = np.random.default_rng(seed).permutation(len(groups))
    for first in range(0, len(order), GROUPS_AT_ONCE):
        numbers = order[first : first + GROUPS_AT_ONCE]
        first_rows = groups.values[groups.offsets[numbers]]
        for number in numbers[room[strata[first_rows]] > 0].tolist():  # most groups end here, uncounted
            group = groups[number]
            counts = Counter(strata[group].tolist())
            if all(room[stratum] > 0 and rows < left[stratum] for stratum, rows in counts.items()):
                is_held[group] = True
                for stratum, rows in counts.items():
                    room[stratum] -= rows
                    left[stratum] -= rows
    return np.flatnonzero(is_held)

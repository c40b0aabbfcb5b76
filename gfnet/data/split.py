"""Divides a corpus into training and held-out rows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Set
from dataclasses import dataclass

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
        taken = set(folds[0].tolist())
        while len(folds) < most:
            sizes = count_classes(rows.labels[row] for row in taken)
            if are_enough(len(taken), sizes.values(), for_f1):
                break
            fold = _choose_held_out(rows, share, seed, taken)
            if not fold:
                break
            folds.append(np.array(sorted(fold)))
            taken |= fold
        return folds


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
    held = _choose_held_out(corpus, share, seed)
    training = [row for row in range(len(corpus)) if row not in held]
    return corpus.take(training), corpus.take(sorted(held))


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


def _strata(corpus: Corpus) -> list[str | None]:
    """Each row's class, or the rarest of several. It is "" for a row with no class, and None for one with no label."""
    sizes = count_classes(corpus.labels)
    strata: list[str | None] = []
    for label in corpus.labels:
        if isinstance(label, tuple):
            strata.append(min(label, key=sizes.__getitem__, default=""))
        else:
            strata.append(label)
    return strata


def _groups_of_copies(corpus: Corpus, taken: Set[int]) -> list[list[int]]:
    """The labelled rows that are not taken, with those that have the same text together."""
    copies = defaultdict(list)
    for row, key in enumerate(text_keys(corpus.texts).tolist()):
        if corpus.labels[row] is not None and row not in taken:
            copies[key].append(row)
    return list(copies.values())


def _choose_held_out(corpus: Corpus, share: float, seed: int, taken: Set[int] = frozenset()) -> set[int]:
    """Takes groups of copies in a random order, for as long as their strata have room and keep a training row."""
    strata = _strata(corpus)
    groups = _groups_of_copies(corpus, taken)
    left = Counter(strata)  # each stratum's rows that still train
    room = {}  # and how many more it should give
    for stratum, size in left.items():
        wanted = max(1, round(share * size))
        room[stratum] = min(wanted, size - 1)

    held: set[int] = set()
    order = np.random.default_rng(seed).permutation(len(groups))
    for number in order.tolist():
        group = groups[number]
        if room[strata[group[0]]] <= 0:  # most groups end here, which saves counting them
            continue
        counts = Counter(strata[row] for row in group)
        if all(room[stratum] > 0 and count < left[stratum] for stratum, count in counts.items()):
            held.update(group)
            for stratum, count in counts.items():
                room[stratum] -= count
                left[stratum] -= count
    return held

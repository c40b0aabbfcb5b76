"""A run's corpus. The first rank reads it, and all ranks then tokenise and encode it into mapped files."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import torch
import xxhash

from gfnet.config import PASS_OVER_BATCH_TOKENS, Config
from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import Seen, repeats_among
from gfnet.data.labels import log_weights, to_targets
from gfnet.data.language import localise
from gfnet.data.ragged import Ragged, cut, offsets_of
from gfnet.data.split import Split
from gfnet.data.store import Store
from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.encoders.windows import Windows
from gfnet.features.words import Vocabulary, first_words
from gfnet.hardware.memory import memory_advice
from gfnet.progress import log
from gfnet.solvers.decision import needs_rare_classes, objective_of

BLOCK_BYTES = 2**23  # of the texts that a rank works on at once, with each counted as longer by this:
TEXT_BYTES = 256

Source = Split | Callable[[], Split]  # only the first rank's is read


def _bytes_of(texts: Sequence[str]) -> Ragged:
    encoded = [text.encode() for text in texts]
    return Ragged(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(list(map(len, encoded))))


@dataclass(frozen=True)
class Texts:
    utf8: Ragged
    store: Store
    spared: int  # this many, at the end, never train, and share no block with the rest lest they change its rounding

    @classmethod
    def of_first(cls, texts: Sequence[str], store: Store, spared: int = 0) -> "Texts":
        """The first rank's texts."""
        own = texts if store.ranks.rank == 0 else []
        blocks = cut(np.arange(len(own)), np.fromiter(map(len, own), np.int64, len(own)) + TEXT_BYTES, BLOCK_BYTES)
        return cls(store.join_rows(_bytes_of([own[row] for row in rows]) for rows in blocks), store, spared)

    def __len__(self) -> int:
        return len(self.utf8)

    def take(self, rows: np.ndarray) -> list[str]:
        data, offsets = self.utf8.values.data, self.utf8.offsets
        return [
            str(data[a:b], "utf-8") for a, b in zip(offsets[rows].tolist(), offsets[rows + 1].tolist(), strict=True)
        ]

    def in_blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        sides = [own for own in (rows[self._trains(rows)], rows[~self._trains(rows)]) if len(own)] or [rows]
        return [block for own in sides for block in cut(own, self._costs(own), BLOCK_BYTES)]

    def own_blocks(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """This rank's share of the rows, by length, in at least one block."""
        rows, ranks = np.arange(len(self)) if rows is None else rows, self.store.ranks
        before = offsets_of(self._costs(rows))
        return self.in_blocks(rows[before[:-1] * ranks.size // max(1, before[-1]) == ranks.rank])

    def number(self) -> tuple[Vocabulary, Ragged, Ragged]:
        """The vocabulary of the texts that train, and all texts' words and terms."""
        store, blocks = self.store, self.own_blocks()
        numbers: dict[str, int] = defaultdict(count().__next__)  # this rank's own, until the ranks have compared notes
        known = 0  # how many of those come from texts that train

        def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal known
            for rows in blocks:
                found, own = first_words(self.take(rows))
                values = np.fromiter(map(numbers.__getitem__, found), np.int32, len(found))[own.values]
                known = len(numbers) if self._trains(rows).all() else known
                yield values, own.lengths

        values, lengths = store.own(pieces())
        vocabulary = Vocabulary.spelt(chain(*store.ranks.all_gather(list(numbers)[:known])))
        table, offsets = vocabulary.translate(list(numbers)), offsets_of(lengths)
        runs = cut(np.arange(len(lengths)), lengths, BLOCK_BYTES)
        words = store.join_rows(
            Ragged(table[own.values], own.offsets) for own in map(Ragged(values, offsets).take, runs)
        )
        if not vocabulary.has_unspaced:
            return vocabulary, words, words
        return (
            vocabulary,
            words,
            store.join_rows(vocabulary.spell_out(self.take(own), words.take(own)) for own in blocks),
        )

    def encode(self, encoders: EncoderStack, what: str, cached: bool, sentences: bool) -> Encoded:
        def pieces() -> Iterator[tuple[np.ndarray, ...]]:
            for number, rows in enumerate(blocks := self.own_blocks(), 1):
                named = f"{what}, block {number} of {len(blocks)}" if len(blocks) > 1 else what
                own = encoders.encode(self.take(rows), cached=cached, what=named, sentences=sentences)
                yield own.vectors.numpy(), own.sentences.values, own.sentences.lengths

        tokens = max((encoder.tokens_per_call for encoder in encoders.members), default=0)
        advice = f"set tuning.batch_tokens, which also bounds this pass, below {tokens // PASS_OVER_BATCH_TOKENS:,}"
        with memory_advice(f"encoding the {what}", advice):
            vectors, *rest = self.store.join(pieces())
        return Encoded(torch.from_numpy(vectors), self.store.ragged(*rest))

    def tokenize(self, encoders: EncoderStack) -> list[Windows]:
        joined = []
        for encoder in encoders.members:
            blocks = (encoder.windows(self.take(rows)) for rows in self.own_blocks())
            *tokens, counts = self.store.join((w.tokens.values, w.tokens.lengths, w.documents.lengths) for w in blocks)
            joined.append(Windows.grouped(self.store.ragged(*tokens), counts))
        return joined

    def _trains(self, rows: np.ndarray) -> np.ndarray:
        return rows < len(self) - self.spared

    def _costs(self, rows: np.ndarray) -> np.ndarray:
        return self.utf8.offsets[rows + 1] - self.utf8.offsets[rows] + TEXT_BYTES


class Plan(NamedTuple):
    """What every rank knows of the corpus, apart from its texts."""

    config: Config  # with the encoders that suit it
    classes: list[str]
    labels: np.ndarray
    class_bias: np.ndarray
    folds: list[np.ndarray]  # the rows to hold out in turn; those of the first come last in the corpus
    refits: bool
    repeats: np.ndarray  # for each row, whether an earlier one has the same text
    identity: dict[str, object]  # for a checkpoint, under the names that a refusal gives


def _plan(config: Config, split: Split) -> Plan:
    rows, refits = split.rows, config.refits and not split.given
    identity: dict[str, object] = {}
    for name, column in (("labels", rows.labels), ("texts", rows.texts)):
        digest = xxhash.xxh3_128()
        for cell in column:
            digest.update(json.dumps(cell).encode())
        identity[f"the data's {name}"] = {"hash": digest.hexdigest()}
    identity["--valid"] = split.given and len(split.held)
    labels = to_targets(rows.labels, split.classes)
    bias = log_weights(config.class_weights, labels, split.classes)
    objective = objective_of(config, labels)
    log.info("aiming the answers at %s; --optimize chooses another score", objective)
    most_folds = config.folds if refits and not config.tune else 1
    folds = split.folds(config.held_out, config.seed, most_folds, needs_rare_classes(objective, labels))
    return Plan(
        localise(config, split.train.texts),
        split.classes,
        labels,
        bias,
        folds,
        refits,
        repeats_among(rows.texts),
        identity,
    )


def share_out(config: Config, source: Source, store: Store) -> tuple[Plan, Texts, Seen]:
    """Only the first rank, which saves the model, gets the keys of the texts."""
    ranks, splits = store.ranks, []

    def read() -> Plan:
        splits.append(source() if callable(source) else source)
        return _plan(config, splits[0])

    plan = ranks.on_main_rank(read)
    rows = splits[0].rows if splits else Corpus([], [])
    return plan, Texts.of_first(rows.texts, store, 0 if plan.refits else len(plan.folds[0])), Seen.of(rows)

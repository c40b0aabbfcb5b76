"""A run's corpus. The main rank splits it, and all ranks then tokenise and encode it into mapped files."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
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
from gfnet.data.split import SharedReading, Split
from gfnet.data.store import Store
from gfnet.data.stored_texts import from_utf8, to_utf8
from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.encoders.windows import Windows
from gfnet.features.words import Vocabulary, first_words
from gfnet.hardware.memory import memory_advice
from gfnet.progress import log
from gfnet.solvers.decision import needs_rare_classes, objective_of

CHUNK_BYTES = 2**23  # of the texts that a rank works on at once, with each counted as longer by this:
TEXT_BYTES = 256

Source = Split | Callable[[], Split] | SharedReading  # of the first two, only the main rank's is read


@dataclass(frozen=True)
class Texts:
    """Texts in a mapped file that all ranks read. They call `number`, `encode` and `tokenize` together."""

    utf8: Ragged
    store: Store
    spared: int  # this many, at the end, never train, and share no chunk with the rest lest they change its rounding

    @classmethod
    def of_main_rank(cls, texts: Sequence[str], store: Store, spared: int = 0) -> "Texts":
        """Shares the main rank's texts with all."""
        if store.ranks.rank != 0:
            texts = []
        costs = np.fromiter(map(len, texts), np.int64, len(texts)) + TEXT_BYTES
        chunks = cut(np.arange(len(texts)), costs, CHUNK_BYTES)
        remaining = iter(texts)
        utf8 = store.join_rows(to_utf8(list(islice(remaining, len(rows)))) for rows in chunks)
        return cls(utf8, store, spared)

    def __len__(self) -> int:
        return len(self.utf8)

    def take(self, rows: np.ndarray) -> list[str]:
        return from_utf8(self.utf8, rows)

    def in_chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        """The rows in at least one chunk."""
        trains = self._trains(rows)
        chunks = []
        for side in (rows[trains], rows[~trains]):
            if len(side):
                chunks += cut(side, self._costs(side), CHUNK_BYTES)
        return chunks or [rows]

    def local_chunks(self, rows: np.ndarray | None = None) -> list[np.ndarray]:
        """This rank's share of the rows, or of all, by length, in at least one chunk."""
        if rows is None:
            rows = np.arange(len(self))
        return self.in_chunks(rows[self.store.local_share(self._costs(rows))])

    def number(self) -> tuple[Vocabulary, Ragged, Ragged]:
        """The vocabulary of the texts that train, and all texts' words and terms."""
        store = self.store
        chunks = self.local_chunks()
        local_numbers: dict[str, int] = defaultdict(count().__next__)  # until the ranks have compared their words
        from_training = 0  # how many of those come from texts that train

        def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal from_training
            for rows in chunks:
                found, documents = first_words(self.take(rows))
                numbers = np.fromiter(map(local_numbers.__getitem__, found), np.int32, len(found))
                if self._trains(rows).all():
                    from_training = len(local_numbers)
                yield numbers[documents.values], documents.lengths

        values, lengths = store.local(pieces())
        local_words = list(local_numbers)
        vocabulary = Vocabulary.with_characters(chain(*store.ranks.all_gather(local_words[:from_training])))

        table = vocabulary.translate(local_words)
        local = Ragged(values, offsets_of(lengths))
        runs = (local.take(rows) for rows in cut(np.arange(len(lengths)), lengths, CHUNK_BYTES))
        words = store.join_rows(Ragged(table[run.values], run.offsets) for run in runs)
        if not vocabulary.has_unspaced:
            return vocabulary, words, words
        terms = store.join_rows(vocabulary.spell_out(self.take(rows), words.take(rows)) for rows in chunks)
        return vocabulary, words, terms

    def encode(self, encoders: EncoderStack, what: str, cached: bool, sentences: bool) -> Encoded:
        """All texts' vectors. `what` names the texts to the user, and the rest is as for `EncoderStack.encode`."""
        chunks = self.local_chunks()

        def pieces() -> Iterator[tuple[np.ndarray, ...]]:
            for number, rows in enumerate(chunks, 1):
                named = f"{what}, block {number} of {len(chunks)}" if len(chunks) > 1 else what
                encoded = encoders.encode(self.take(rows), cached=cached, what=named, sentences=sentences)
                yield encoded.vectors.numpy(), encoded.sentences.values, encoded.sentences.lengths

        tokens = max((encoder.tokens_per_call for encoder in encoders.members), default=0)
        advice = f"set tuning.batch_tokens, which also bounds this pass, below {tokens // PASS_OVER_BATCH_TOKENS:,}"
        with memory_advice(f"encoding the {what}", advice):
            vectors, sentence_vectors, sentence_counts = self.store.join(pieces())
        return Encoded(torch.from_numpy(vectors), self.store.ragged(sentence_vectors, sentence_counts))

    def tokenize(self, encoders: EncoderStack) -> list[Windows]:
        """All texts' windows, for each encoder."""
        joined = []
        for encoder in encoders.members:
            chunks = (encoder.windows(self.take(rows)) for rows in self.local_chunks())
            pieces = ((chunk.tokens.values, chunk.tokens.lengths, chunk.documents.lengths) for chunk in chunks)
            tokens, window_lengths, window_counts = self.store.join(pieces)
            joined.append(Windows.grouped(self.store.ragged(tokens, window_lengths), window_counts))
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


def _identity(split: Split) -> dict[str, object]:
    identity: dict[str, object] = {}
    rows = split.rows
    for name, column in (("labels", rows.labels), ("texts", rows.texts)):
        digest = xxhash.xxh3_128()
        for cell in column:
            digest.update(json.dumps(cell).encode())
        identity[f"the data's {name}"] = {"hash": digest.hexdigest()}
    identity["--valid"] = len(split.held) if split.given else False
    return identity


def _plan(config: Config, split: Split) -> Plan:
    rows = split.rows
    labels = to_targets(rows.labels, split.classes)
    class_bias = log_weights(config.class_weights, labels, split.classes)
    objective = objective_of(config, labels)
    log.info("aiming the answers at %s; --optimize chooses another score", objective)

    refits = config.refits and not split.given
    most_folds = config.folds if refits and not config.tune else 1
    folds = split.folds(config.held_out, config.seed, most_folds, needs_rare_classes(objective, labels))
    return Plan(
        config=localise(config, split.train.texts),
        classes=split.classes,
        labels=labels,
        class_bias=class_bias,
        folds=folds,
        refits=refits,
        repeats=repeats_among(rows.texts),
        identity=_identity(split),
    )


def scatter(config: Config, source: Source, store: Store) -> tuple[Plan, Texts, Seen]:
    """Reads the corpus, and shares it. Only the main rank, which saves the model, gets the texts' keys."""
    if isinstance(source, SharedReading):
        with store.temporary() as while_reading:
            return scatter(config, source.read(while_reading), store)

    rows = Corpus([], [])

    def read() -> Plan:
        nonlocal rows
        split = source() if callable(source) else source
        rows = split.rows
        return _plan(config, split)

    plan = store.ranks.on_main_rank(read)
    spared = 0 if plan.refits else len(plan.folds[0])
    return plan, Texts.of_main_rank(rows.texts, store, spared), Seen.of(rows)

"""A run's encoders, and what they have made of its corpus."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gfnet.config import Config
from gfnet.data.labels import is_labelled
from gfnet.encoders.stack import Encoded, EncoderStack
from gfnet.encoders.tuning import freeze_lower_layers, recompute_activations
from gfnet.features.documents import Documents
from gfnet.hardware.memory import memory_advice
from gfnet.training.rows import Texts
from gfnet.views.training_set import TrainingSet


def load_encoders(sources: Sequence[str], config: Config, device: torch.device) -> EncoderStack:
    """Those encoders on the device, frozen."""
    with memory_advice("loading the encoders", "choose smaller encoders, or another device"):
        return EncoderStack.load(sources, config).to(device)


class EncodedCorpus:
    """Numbers and encodes every text, and keeps the result up to date with the encoders. All ranks call it together.

    Args:
        texts: the whole corpus.
        encoders: those that the model keeps. There are none if no view reads a document's vector.
        config: the run's settings.
    """

    def __init__(self, texts: Texts, encoders: EncoderStack, config: Config) -> None:
        self.texts = texts
        self.encoders = encoders
        self.config = config
        self._uses_cache = config.cache
        self._word_encoders = encoders
        self._word_vectors: dict[str, np.ndarray] = {}

        self.vocabulary, words, terms = texts.number()
        encoded = self._encode_all(sentences=config.reads_sentences and not config.tune)
        self.documents = Documents(words, terms, encoded.vectors.numpy(), encoded.sentences)

    def encode_words(self, words: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """The vectors [words, sum of widths] of single words, and the encoders' widths. Each is encoded once a run.

        One rank may call this alone, for words that all have asked for before.
        """
        store = self.texts.store
        if not self._word_encoders.members:
            self._word_encoders = load_encoders(self.config.encoders, self.config, store.ranks.device)
        new = [word for word in words if word not in self._word_vectors]
        if new:
            encoded = Texts.of_main_rank(new, store).encode(self._word_encoders, "words", self._uses_cache, False)
            self._word_vectors.update(zip(new, encoded.vectors.numpy(), strict=True))

        widths = self._word_encoders.widths
        vectors = np.array([self._word_vectors[word] for word in words], np.float32)
        return vectors.reshape(len(words), sum(widths)), widths

    def encode_now(self, rows: np.ndarray, what: str) -> torch.Tensor:
        """Those documents' vectors from the encoders as they now stand. One rank may call this alone."""
        return self.encoders.encode(self.texts.take(rows), what=what, sentences=False).vectors

    def start_tuning(self) -> None:
        """Unfreezes the layers that are to be tuned. From now on, no earlier vector of a word holds."""
        schedule = self.config.tuning
        self.encoders.freeze(False)
        if schedule.frozen is not None:
            freeze_lower_layers(self.encoders, schedule.frozen)
        if schedule.recompute:
            recompute_activations(self.encoders)
        self._uses_cache = False
        self._word_vectors = {}

    def update_unlabelled(self, data: TrainingSet) -> None:
        """No step encodes these documents, so they would go on sending what the untuned encoders made of them."""
        rows = data.partition.rows
        for chunk in self.texts.in_chunks(rows[~is_labelled(data.labels)[rows]]):
            if len(chunk):
                data.bank.update(data.partition.position_of[chunk], self.encode_now(chunk, "unlabelled documents"))

    def finish_tuning(self, data: TrainingSet) -> TrainingSet:
        """Freezes the encoders, and encodes the corpus afresh. Gives the same training set with the new vectors."""
        self.encoders.freeze(True)
        encoded = self._encode_all(sentences=self.config.reads_sentences)
        self.documents = replace(self.documents, vectors=encoded.vectors.numpy(), sentences=encoded.sentences)
        for shard in data.partition.all_shards:
            data.bank.update(shard, encoded.vectors[data.partition.rows[shard]])
        return replace(data, documents=self.documents)

    def _encode_all(self, sentences: bool) -> Encoded:
        return self.texts.encode(self.encoders, "documents", self._uses_cache, sentences)

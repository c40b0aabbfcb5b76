"""Texts as sequences of numbered words. Only the graphs and the n-grams read these."""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, count

import numpy as np
import regex
from icu4py.breakers import WordBreaker

from gfnet.data.ragged import Ragged
from gfnet.text import folded

UNKNOWN = -1
SHARED = 2  # a model keeps a word only if this many different texts have it, since any other may be private

# Saved models depend on these patterns. ICU's dictionaries find the words in a run of an unspaced script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"[\w&&[{_UNSPACED}]]+", regex.VERSION1)
_WORD = regex.compile(rf"[\w--[{_UNSPACED}]]+(?:'[a-z]+)?|{_RUN.pattern}|[\p{{So}}!?]", regex.VERSION1)
_ASCII_WORD = re.compile(r"\w+(?:'[a-z]+)?|[!?]", re.ASCII)  # the same on ASCII, and much quicker
_ANY_CASE = regex.compile(_WORD.pattern.replace("a-z", "a-zA-Z"), regex.VERSION1)
_MARKS = f" {string.digits}{string.ascii_lowercase}{string.punctuation}。、《》〈〉「」『』【】“”‘—·・"

# Function words alone. Negations change a text's meaning, so they stay.
STOP_WORDS = frozenset(
    regex.findall(
        r"\S+",
        """a an the this that these those each some any such other another
        i me my we us our you your he him his she her it its they them their who whom whose which what
        i'm i've it's that's there's he's she's we're you're they're
        am is are was were be been being has have had having do does did will would shall should can could may
        and or as if so than then also there here when where while how
        of in on at to for from by with into onto about between among during through upon per via""",
    )
)


def _folded(text: str) -> str:
    return folded(text).replace("’", "'")


def _words_of(run: str) -> Iterable[str]:
    return WordBreaker(run, "und") if _RUN.match(run) else (run,)


def segment(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    return [word for run in _WORD.findall(_folded(text)) for word in _words_of(run)]


def word_spans(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each word as `segment` spells it, and where it stands in the text as it was written."""
    for match in _ANY_CASE.finditer(text.replace("’", "'")):
        start = match.start()
        for word in _words_of(match[0]):
            yield folded(word), (start, start := start + len(word))


def _spell(piece: str) -> list[str]:
    """If it has an unspaced script, all its characters between two spaces, and then its longer words, each alone."""
    if not _RUN.search(piece):
        return segment(piece)
    return [*f" {_folded(piece)} ", *(term for word in segment(piece) if len(word) > 1 for term in ("", word)), ""]


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_RUN.match(word))


def _number(texts: Sequence[str], number_of: Callable[[str], int], cut: Callable[[str], list[str]] = segment) -> Ragged:
    """No word spans a space, so each distinct piece between spaces is cut only once."""
    places: dict[str, int] = defaultdict(count().__next__)
    pieces = Ragged.of(map(places.__getitem__, text.split()) for text in texts)
    words = Ragged.of(map(number_of, cut(piece)) for piece in places).take(pieces.values)
    return Ragged(words.values, words.offsets[pieces.offsets])


def first_words(texts: Sequence[str]) -> tuple[list[str], Ragged]:
    """The distinct words in order of appearance, and the texts as numbers into those."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    documents = _number(texts, numbers.__getitem__)
    return list(numbers), documents


class Vocabulary:
    """Numbers words. In training they are in order of appearance, and then the characters of an unspaced script."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._numbers = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def learn(cls, texts: Sequence[str]) -> tuple["Vocabulary", Ragged]:
        words, documents = first_words(texts)
        return cls.spelt(words), documents

    @classmethod
    def spelt(cls, words: Iterable[str]) -> "Vocabulary":
        distinct = dict.fromkeys(words)
        unspaced = list(filter(_is_unspaced, distinct))
        return cls(dict.fromkeys(chain(distinct, *unspaced, _MARKS if unspaced else "")))

    def __len__(self) -> int:
        return len(self.words)

    def published(self, kept: np.ndarray) -> tuple["Vocabulary", np.ndarray]:
        """Only the words that `kept` marks, in alphabetical order, and each word's new number or UNKNOWN."""
        vocabulary = Vocabulary(sorted(compress(self.words, kept)))
        return vocabulary, vocabulary.translate(self.words)

    @cached_property
    def has_unspaced(self) -> bool:
        return any(map(_is_unspaced, self.words))

    @cached_property
    def is_content(self) -> np.ndarray:
        """Which words the graphs take."""
        return np.array([word not in STOP_WORDS for word in self.words], bool)

    @cached_property
    def is_character(self) -> np.ndarray:
        """Which terms `spell_out` uses as characters."""
        return np.array([self.has_unspaced and len(word) == 1 for word in self.words], bool)

    def number(self, texts: Sequence[str]) -> Ragged:
        return _number(texts, self._number_of)

    def spell_out(self, texts: Sequence[str], words: Ragged) -> Ragged:
        """What the n-grams read: `words`, the texts' own numbers, unless the vocabulary has an unspaced script.

        There, a dictionary misses names and new words, which pairs of characters still catch.
        """
        return _number(texts, self._number_of, _spell) if self.has_unspaced else words

    def translate(self, words: Sequence[str]) -> np.ndarray:
        """Each word's number."""
        return np.fromiter(map(self._number_of, words), np.int32, len(words))

    def _number_of(self, word: str) -> int:
        return self._numbers.get(word, UNKNOWN)

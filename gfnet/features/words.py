"""Texts as sequences of numbered words. Only the graphs and the n-grams read these.

An unspaced script is one that puts no spaces between words, such as Chinese, Japanese or Thai.
"""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress, count

import numpy as np
import regex
from icu4py.breakers import WordBreaker

from gfnet.data.ragged import Ragged
from gfnet.text import folded

UNKNOWN = -1  # the number of a word that is not in the vocabulary
SHARED = 2  # a model keeps a word only if this many different texts have it, since any other may be private

# Saved models depend on these patterns. ICU's dictionaries find the words in a run of an unspaced script.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"[\w&&[{_UNSPACED}]]+", regex.VERSION1)
_WORD = regex.compile(rf"[\w--[{_UNSPACED}]]+(?:'[a-z]+)?|{_RUN.pattern}|[\p{{So}}!?]", regex.VERSION1)
_ASCII_WORD = re.compile(r"\w+(?:'[a-z]+)?|[!?]", re.ASCII)  # the same on ASCII, and much quicker
_ANY_CASE = regex.compile(_WORD.pattern.replace("a-z", "a-zA-Z"), regex.VERSION1)
_CJK_PUNCTUATION = "。、《》〈〉「」『』【】“”‘—·・"
# `Vocabulary.spell_out` meets these among the characters of an unspaced script, though they may be no words.
_OTHER_CHARACTERS = " " + string.digits + string.ascii_lowercase + string.punctuation + _CJK_PUNCTUATION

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


def segment(text: str) -> list[str]:
    """The text's words, in lower case. Symbols, `!` and `?` count as words, and other punctuation is dropped.

    Example:
        >>> segment("It's GOOD, 我们去公园!")
        ["it's", 'good', '我们', '去', '公园', '!']
    """
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    words: list[str] = []
    for match in _WORD.findall(_normalise(text)):
        words.extend(_split_unspaced(match))
    return words


def word_spans(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields each word as `segment` spells it, with its start and end in the text as it was written."""
    for match in _ANY_CASE.finditer(text.replace("’", "'")):
        start = match.start()
        for word in _split_unspaced(match[0]):
            end = start + len(word)
            yield folded(word), (start, end)
            start = end


def first_words(texts: Sequence[str]) -> tuple[list[str], Ragged]:
    """The distinct words in order of appearance, and each text's words as numbers into that list."""
    numbers = _numbering()
    documents = _to_numbers(texts, numbers.__getitem__, segment)
    return list(numbers), documents


class Vocabulary:
    """Numbers words from 0, and gives any other word the number `UNKNOWN`.

    Args:
        words: Distinct words, in the order of their numbers.

    Example:
        >>> vocabulary, _ = Vocabulary.learn(["a good film"])
        >>> vocabulary.number(["Good acting"])[0].tolist()
        [1, -1]
    """

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._numbers = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def learn(cls, texts: Sequence[str]) -> tuple["Vocabulary", Ragged]:
        """The vocabulary of the texts, in order of appearance, and each text's words as its numbers."""
        words, documents = first_words(texts)
        return cls.with_characters(words), documents

    @classmethod
    def with_characters(cls, words: Iterable[str]) -> "Vocabulary":
        """The distinct words in order and, if any is in an unspaced script, the characters that `spell_out` needs."""
        terms = list(dict.fromkeys(words))
        unspaced_characters = "".join(filter(_is_unspaced, terms))
        if unspaced_characters:
            terms.extend(unspaced_characters)
            terms.extend(_OTHER_CHARACTERS)
        return cls(dict.fromkeys(terms))

    def __len__(self) -> int:
        return len(self.words)

    def restricted(self, kept: np.ndarray) -> tuple["Vocabulary", np.ndarray]:
        """The vocabulary to save with a model. It is in alphabetical order, which tells nothing of the texts.

        Args:
            kept: [words], true for each word to keep.

        Returns:
            The smaller vocabulary, and [words] with each word's number in it, or `UNKNOWN`.
        """
        kept_words = compress(self.words, kept)
        vocabulary = Vocabulary(sorted(kept_words))
        return vocabulary, vocabulary.translate(self.words)

    @cached_property
    def has_unspaced(self) -> bool:
        """Whether any word is in an unspaced script."""
        return any(map(_is_unspaced, self.words))

    @cached_property
    def is_content(self) -> np.ndarray:
        """[words], true for each that is no stop word. The graphs take only these."""
        return np.array([word not in STOP_WORDS for word in self.words], bool)

    @cached_property
    def is_character(self) -> np.ndarray:
        """[words], true for each that `spell_out` uses as a character."""
        if not self.has_unspaced:
            return np.zeros(len(self.words), bool)
        return np.array([len(word) == 1 for word in self.words], bool)

    def number(self, texts: Sequence[str]) -> Ragged:
        """Each text's words as their numbers."""
        return _to_numbers(texts, self._number_of, segment)

    def spell_out(self, texts: Sequence[str], words: Ragged) -> Ragged:
        """Each text's terms for the n-grams: its words, and in an unspaced script also its characters.

        There, a dictionary misses names and new words, which pairs of characters still catch.

        Args:
            texts: The texts.
            words: What `number` gives for them, which is the result if the vocabulary has no unspaced script.
        """
        if not self.has_unspaced:
            return words
        return _to_numbers(texts, self._number_of, _characters_and_words)

    def translate(self, words: Sequence[str]) -> np.ndarray:
        """Each word's number, as [words]."""
        return np.fromiter(map(self._number_of, words), np.int32, len(words))

    def _number_of(self, word: str) -> int:
        return self._numbers.get(word, UNKNOWN)


def _normalise(text: str) -> str:
    return folded(text).replace("’", "'")


def _is_unspaced(word: str) -> bool:
    return not word.isascii() and _RUN.match(word) is not None


def _split_unspaced(match: str) -> Iterable[str]:
    """The words in a run of an unspaced script. Any other match is one word."""
    if _RUN.match(match):
        return WordBreaker(match, "und")
    return (match,)


def _characters_and_words(piece: str) -> list[str]:
    """For a piece with an unspaced script, its characters between two spaces, and then its longer words.

    An empty string, which no vocabulary has, stands on both sides of each such word, so that it joins no n-gram.
    """
    words = segment(piece)
    if not _RUN.search(piece):
        return words
    terms = [" ", *_normalise(piece), " ", ""]
    for word in words:
        if len(word) > 1:
            terms += [word, ""]
    return terms


def _numbering() -> dict[str, int]:
    """A mapping that gives each new key the next number, from 0."""
    return defaultdict(count().__next__)


def _to_numbers(texts: Sequence[str], number_of: Callable[[str], int], split: Callable[[str], list[str]]) -> Ragged:
    """Each text's words as numbers. No word spans a space, so each distinct piece between spaces is split only once."""
    piece_numbers = _numbering()
    number_of_piece = piece_numbers.__getitem__
    pieces_by_text = Ragged.of(map(number_of_piece, text.split()) for text in texts)
    words_by_piece = Ragged.of(map(number_of, split(piece)) for piece in piece_numbers)
    words_by_occurrence = words_by_piece.take(pieces_by_text.values)
    text_offsets = words_by_occurrence.offsets[pieces_by_text.offsets]
    return Ragged(words_by_occurrence.values, text_offsets)

"""Texts as sequences of numbered words. Only the graph and the n-grams read these."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain, count

import regex

from gfnet.ragged import Ragged

UNKNOWN = -1
PIECES_REMEMBERED = 2**18

# Saved models depend on this pattern. A character of an unspaced script is a word of its own.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[\w--[{_UNSPACED}]]+(?:'[a-z]+)?|[{_UNSPACED}\p{{So}}!?]", regex.VERSION1)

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
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def _number(texts: Sequence[str], number_of: Callable[[str], int]) -> Ragged:
    """No word spans a space, so each distinct piece between spaces is segmented only once."""

    @lru_cache(PIECES_REMEMBERED)
    def numbers(piece: str) -> tuple[int, ...]:
        return tuple(map(number_of, segment(piece)))

    return Ragged.of([list(chain.from_iterable(map(numbers, text.split()))) for text in texts])


class Vocabulary:
    """The words of the training documents, numbered in order of appearance."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(words)
        self._numbers = {word: number for number, word in enumerate(self.words)}

    @classmethod
    def learn(cls, texts: Sequence[str]) -> tuple["Vocabulary", Ragged]:
        numbers: dict[str, int] = defaultdict(count().__next__)
        documents = _number(texts, numbers.__getitem__)
        return cls(numbers), documents

    def __len__(self) -> int:
        return len(self.words)

    def number(self, texts: Sequence[str]) -> Ragged:
        return _number(texts, lambda word: self._numbers.get(word, UNKNOWN))

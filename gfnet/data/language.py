"""Tells whether a corpus is English, Chinese or something else, which decides its encoders."""

import math
from collections import Counter
from collections.abc import Sequence

from gfnet.config import Config, Language
from gfnet.progress import log

PASSAGES = 60
PASSAGE_CHARACTERS = 300  # a single short text tells too little, so a passage joins neighbours
MAJORITY = 0.8  # a corpus more mixed than this gets multilingual encoders
NAMES = {"zh": "Chinese", "other": "neither mostly English nor mostly Chinese"}


def detect_language(texts: Sequence[str]) -> Language:
    """`en` or `zh` if most of some evenly spaced passages are in that language, and else `other`.

    Texts with hardly any letters count as English.
    """
    import py3langid

    votes: Counter[str] = Counter()
    step = math.ceil(len(texts) / PASSAGES)
    for row in range(0, len(texts), step):
        passage = _passage_from(texts, row)
        if _is_mostly_letters(passage):
            language, _ = py3langid.classify(passage.lower())
            votes[language] += 1
    needed = MAJORITY * votes.total()
    if votes["en"] >= needed:
        return "en"
    if votes["zh"] >= needed:
        return "zh"
    return "other"


def localise(config: Config, texts: Sequence[str]) -> Config:
    """The config with the encoders that suit the corpus's language.

    Args:
        config: It comes back as it is unless it has `encoders_by_language` and a view that needs an encoder.
        texts: The corpus, whose language is detected unless the config names one.
    """
    if not config.encoders_by_language or config.views == ("lexical",):
        return config
    language = config.language or detect_language(texts)
    encoders = config.encoders_by_language.get(language, config.encoders)
    if encoders != config.encoders:
        log.info("the corpus is %s, so the encoders are %s", NAMES.get(language, language), ", ".join(encoders))
    return config.model_copy(update={"language": language, "encoders": encoders, "encoders_by_language": None})


def _passage_from(texts: Sequence[str], first_row: int) -> str:
    """Joins texts from that row on into a passage. Of a long text it takes the middle, past any header."""
    passage = ""
    for text in texts[first_row : first_row + PASSAGE_CHARACTERS]:
        surplus = max(0, len(text) - PASSAGE_CHARACTERS)
        start = surplus // 2
        passage += text[start : start + PASSAGE_CHARACTERS] + " "
        if len(passage) >= PASSAGE_CHARACTERS:
            break
    return passage


def _is_mostly_letters(passage: str) -> bool:
    letters = [character for character in passage if character.isalpha()]
    return len(letters) > len(passage) / 2

"""Tells whether a corpus is English, Chinese or something else, which decides its encoders."""

from collections import Counter
from collections.abc import Sequence

from gfnet.config import Config, Language
from gfnet.progress import log

PASSAGES = 60
PASSAGE_CHARACTERS = 300  # a single short text tells too little, so a passage joins neighbours
MAJORITY = 0.8  # a corpus more mixed than this gets multilingual encoders
NAMES = {"zh": "Chinese", "other": "neither mostly English nor mostly Chinese"}


def _passage(texts: Sequence[str], first: int) -> str:
    """Of a long text it takes the middle, past any header."""
    passage = ""
    for text in texts[first : first + PASSAGE_CHARACTERS]:
        start = max(0, (len(text) - PASSAGE_CHARACTERS) // 2)
        passage += text[start : start + PASSAGE_CHARACTERS] + " "
        if len(passage) >= PASSAGE_CHARACTERS:
            break
    return passage


def detect_language(texts: Sequence[str]) -> Language:
    import py3langid

    passages = [_passage(texts, first) for first in range(0, len(texts), -(-len(texts) // PASSAGES))]
    worded = [passage.lower() for passage in passages if 2 * sum(map(str.isalpha, passage)) > len(passage)]
    votes = Counter(py3langid.classify(passage)[0] for passage in worded)
    if votes["en"] >= MAJORITY * len(worded):
        return "en"
    return "zh" if votes["zh"] >= MAJORITY * len(worded) else "other"


def localise(config: Config, texts: Sequence[str]) -> Config:
    """The settings with the encoders that suit the texts."""
    if not config.encoders_by_language or config.views == ("lexical",):
        return config
    language = config.language or detect_language(texts)
    encoders = config.encoders_by_language.get(language, config.encoders)
    if encoders != config.encoders:
        log.info("the corpus is %s, so the encoders are %s", NAMES.get(language, language), ", ".join(encoders))
    return config.model_copy(update={"language": language, "encoders": encoders, "encoders_by_language": None})

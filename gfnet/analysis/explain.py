"""Which words and sentences speak for a class and against it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from gfnet.analysis.deletions import Remainders, Spans, without
from gfnet.errors import GfnetError
from gfnet.features.words import word_spans
from gfnet.hardware.memory import USE_THE_CPU, memory_advice
from gfnet.model.model import Model
from gfnet.views.ensemble import Logits, gather_logits

MAX_CHARACTERS = 1_000_000
EXACT_CHARACTERS = 30_000  # of all the shortened texts together, up to which each is encoded again
MOST_WORDS = 300  # distinct ones; of more, those are tried that say most on their own
MOST_KEYWORDS = 10
LEAST_SCORE = 0.005  # a smaller one would be shown as 0.00


@dataclass(frozen=True)
class Evidence:
    """One occurrence of a word, or a sentence, and how much it speaks for a class.

    Attributes:
        text: the characters from `start` to `end` of the original.
        score: by how much the class's log-odds fall when this is deleted. A word is deleted wherever it occurs.
        salience: the readout's attention, which is the same for every class. None if no view attends to this.
    """

    text: str
    start: int
    end: int
    score: float
    salience: float | None


@dataclass(frozen=True)
class Explanation:
    """Why a model gives a class the probability that it does, for one text.

    Attributes:
        text: the text.
        label: the class.
        probability: of that class.
        views: what each view adds to the class's logit, over the other classes'.
        words: the strongest for the class first.
        sentences: likewise.
        keywords: the corpus view's attention to the text's keywords.
        exact: false for a long text, whose other tokens keep their states after a deletion.
    """

    text: str
    label: str
    probability: float
    views: dict[str, float]
    words: list[Evidence]
    sentences: list[Evidence]
    keywords: dict[str, float]
    exact: bool

    def strongest(self, sign: int, count: int = 5) -> list[Evidence]:
        """Up to `count` distinct words that speak most for the class, with `sign` 1, or against it, with -1."""
        distinct = {}
        for word in self.words[::sign]:
            if sign * word.score >= LEAST_SCORE:
                distinct[word.text.casefold()] = word
        return list(distinct.values())[:count]

    def salient(self, count: int = 5) -> list[str]:
        """Up to `count` distinct words that the readout attends to most."""
        attended = [word for word in self.words if word.salience]
        attended.sort(key=lambda word: word.salience or 0, reverse=True)
        distinct = dict.fromkeys(word.text.casefold() for word in attended)
        return list(distinct)[:count]

    def shaded(self) -> list[tuple[str, float]]:
        """The whole text in pieces, each with its score over the largest, from -1 to 1. Between words it is 0."""
        sizes = [abs(word.score) for word in self.words]
        largest = max(sizes, default=0) or 1
        pieces = []
        position = 0
        for word in sorted(self.words, key=lambda word: word.start):
            pieces.append((self.text[position : word.start], 0.0))
            pieces.append((word.text, word.score / largest))
            position = word.end
        pieces.append((self.text[position:], 0.0))
        return pieces


@torch.no_grad()
@memory_advice("explaining the text", USE_THE_CPU)
def explain(model: Model, text: str, label: str | None = None) -> Explanation:
    """Deletes each word and each sentence in turn, and measures what that does to a class.

    Args:
        model: a fitted model.
        text: of up to `MAX_CHARACTERS`.
        label: the class. By default, the one that the model answers with.

    Raises:
        GfnetError: if the text is too long, or the model has no such class.
    """
    if len(text) > MAX_CHARACTERS:
        raise GfnetError(f"a text to explain is past the limit of {MAX_CHARACTERS:,} characters")
    if label is not None and label not in model.classes:
        some_classes = ", ".join(map(repr, model.classes[:20]))
        raise GfnetError(f"the model has no class {label!r}; it has {some_classes}")
    text = text.encode(errors="replace").decode()  # a lone surrogate becomes "?"

    occurrences = defaultdict(list)
    all_spans = []
    for word, span in word_spans(text):
        occurrences[word].append(span)
        all_spans.append(span)
    remainders = Remainders(model, text, all_spans)
    logits = gather_logits(model.run(remainders.whole))
    class_number = _class_to_explain(model, logits, label)
    log_odds = _log_odds(model, logits, class_number)[0]

    words = _words_to_try(remainders, occurrences, class_number)
    word_deletions: list[Spans] = [occurrences[word] for word in words]
    sentence_deletions: list[Spans] = [[span] for span in remainders.sentences]
    deletions = word_deletions + sentence_deletions
    exact = len(deletions) * len(text) <= EXACT_CHARACTERS
    if exact:
        shortened = [without(text, spans) for spans in deletions]
        logits_after = model.logits(shortened)
    else:
        logits_after = remainders.logits(deletions)
    falls = log_odds - _log_odds(model, logits_after, class_number)
    word_falls, sentence_falls = np.split(falls, [len(words)])

    word_attention = _attention(remainders, "word")
    word_numbers = model.vocabulary.translate(words).tolist()
    word_saliences = [word_attention.get(number) for number in word_numbers]
    sentence_attention = _attention(remainders, "sentence")
    sentence_saliences = [sentence_attention.get(number) for number in range(len(sentence_deletions))]
    return Explanation(
        text=text,
        label=model.classes[class_number],
        probability=float(expit(log_odds)),
        views=_view_shares(model, logits, class_number),
        words=_ranked(text, word_deletions, word_falls, word_saliences),
        sentences=_ranked(text, sentence_deletions, sentence_falls, sentence_saliences),
        keywords=_top_keywords(remainders),
        exact=exact,
    )


def _class_to_explain(model: Model, logits: Logits, label: str | None) -> int:
    if label is not None:
        return model.classes.index(label)
    margins = model.decision.margins(model.fusion.scores(logits))
    return int(margins.argmax())


def _log_odds(model: Model, logits: Logits, class_number: int) -> np.ndarray:
    scores = model.fusion.scores(logits)
    return model.fusion.task.log_odds(scores, class_number)


def _words_to_try(remainders: Remainders, occurrences: Mapping[str, Spans], class_number: int) -> list[str]:
    """All the words, or of too many those that stand out most on their own and occur most often."""
    words = list(occurrences)
    if len(words) <= MOST_WORDS:
        return words
    logits = remainders.logits_alone(list(occurrences.values()))
    log_odds = _log_odds(remainders.model, logits, class_number)
    counts = [len(spans) for spans in occurrences.values()]
    weights = np.abs(log_odds - np.median(log_odds)) * np.sqrt(counts)
    order = np.argsort(-weights, kind="stable")
    return [words[number] for number in order[:MOST_WORDS]]


def _view_shares(model: Model, logits: Logits, class_number: int) -> dict[str, float]:
    """What each view adds to the class's score, less what it adds to its rivals, which count by how likely they are."""
    [scores] = model.fusion.scores(logits)
    rival_weights = model.fusion.task.rival_weights(scores, class_number)
    shares = {}
    for name, [share] in model.fusion.shares(logits).items():
        shares[name] = float(share[class_number] - share @ rival_weights)
    return shares


def _attention(remainders: Remainders, view: str) -> Mapping[int, float]:
    """A view's attention in the whole text, by word or sentence number. Empty if the model lacks the view."""
    views = remainders.model.views
    if view not in views:
        return {}
    return views[view].attention(remainders.whole)


def _top_keywords(remainders: Remainders) -> dict[str, float]:
    attention = _attention(remainders, "corpus")
    strongest = sorted(attention, key=attention.__getitem__, reverse=True)[:MOST_KEYWORDS]
    words = remainders.model.vocabulary.words
    return {words[number]: attention[number] for number in strongest}


def _ranked(
    text: str, deletions: Sequence[Spans], scores: np.ndarray, saliences: Sequence[float | None]
) -> list[Evidence]:
    """Evidence for each span of each deletion, the highest score first."""
    evidence = []
    for number in np.argsort(-scores, kind="stable"):
        score = float(scores[number])
        for start, end in deletions[number]:
            evidence.append(Evidence(text[start:end], start, end, score, saliences[number]))
    return evidence

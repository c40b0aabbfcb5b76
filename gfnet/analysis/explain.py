"""Which words and sentences speak for a class and against it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit, logsumexp, softmax

from gfnet.analysis.deletions import Remainders, Spans, without
from gfnet.errors import GfnetError
from gfnet.features.words import word_spans
from gfnet.hardware.memory import USE_THE_CPU, memory_advice
from gfnet.model.model import Model, gather_logits

MAX_CHARACTERS = 1_000_000
EXACT_CHARACTERS = 30_000  # of all the shortened texts together, up to which each is encoded again
MOST_WORDS = 300  # distinct ones; of more, those are tried that say most on their own
MOST_KEYWORDS = 10


@dataclass(frozen=True)
class Evidence:
    """A word at one of its places, or a sentence: `text[start:end]` of the original."""

    text: str
    start: int
    end: int
    score: float  # the class's log-odds fall by this when it is deleted; a word, at all of its places
    salience: float | None  # the readout's attention, which is the same for every class


@dataclass(frozen=True)
class Explanation:
    text: str
    label: str
    probability: float
    views: dict[str, float]  # what each adds to the class's logit, over the other classes'
    words: list[Evidence]  # the strongest for the class first
    sentences: list[Evidence]  # likewise
    keywords: dict[str, float]  # the corpus view's attention
    exact: bool  # false for a long text, whose other tokens keep their states after a deletion

    def strongest(self, sign: int, count: int = 5) -> list[Evidence]:
        """Distinct words for the class (1) or against it (-1)."""
        distinct = {word.text.casefold(): word for word in self.words[::sign] if word.score * sign >= 0.005}
        return list(distinct.values())[:count]

    def salient(self, count: int = 5) -> list[str]:
        weighed = sorted((word for word in self.words if word.salience), key=lambda word: -(word.salience or 0))
        return list(dict.fromkeys(word.text.casefold() for word in weighed))[:count]

    def shaded(self) -> list[tuple[str, float]]:
        """The text in pieces, each with its score over the largest."""
        largest, place, pieces = max((abs(word.score) for word in self.words), default=0) or 1, 0, []
        for word in sorted(self.words, key=lambda word: word.start):
            pieces += [(self.text[place : word.start], 0.0), (word.text, word.score / largest)]
            place = word.end
        return [*pieces, (self.text[place:], 0.0)]


def _log_odds(model: Model, logits: dict[str, np.ndarray], number: int) -> np.ndarray:
    scores = model.fusion.scores(logits)
    return scores[:, number] - (0 if model.fusion.multilabel else logsumexp(np.delete(scores, number, 1), axis=1))


def _view_shares(model: Model, logits: dict[str, np.ndarray], number: int) -> dict[str, float]:
    """The other classes count by how likely they are."""
    rivals = softmax(np.where(np.arange(len(model.classes)) == number, -np.inf, model.fusion.scores(logits)[0]))
    against = rivals * (not model.fusion.multilabel)
    return {name: float(own[0, number] - own[0] @ against) for name, own in model.fusion.shares(logits).items()}


def _ranked(text: str, units: list[Spans], scores: np.ndarray, saliences: list[float | None]) -> list[Evidence]:
    order = np.argsort(-scores, kind="stable")
    return [Evidence(text[a:b], a, b, float(scores[i]), saliences[i]) for i in order for a, b in units[i]]


@torch.no_grad()
@memory_advice("explaining the text", USE_THE_CPU)
def explain(model: Model, text: str, label: str | None = None) -> Explanation:
    """For the class that the model answers with, unless one is named."""
    if len(text) > MAX_CHARACTERS:
        raise GfnetError(f"a text to explain is past the limit of {MAX_CHARACTERS:,} characters")
    if label is not None and label not in model.classes:
        raise GfnetError(f"the model has no class {label!r}; it has {', '.join(map(repr, model.classes[:20]))}")
    text, places = text.encode(errors="replace").decode(), defaultdict(list)
    for word, span in word_spans(text):
        places[word].append(span)
    remainders = Remainders(model, text, [span for spans in places.values() for span in spans])
    logits = gather_logits(model.run(remainders.whole))
    number = (
        int(model.decision.margins(model.fusion.scores(logits)).argmax())
        if label is None
        else model.classes.index(label)
    )
    whole, words = _log_odds(model, logits, number)[0], list(places)
    if len(words) > MOST_WORDS:
        alone = _log_odds(model, remainders.logits_alone(list(places.values())), number)
        weights = np.abs(alone - np.median(alone)) * np.sqrt(list(map(len, places.values())))
        words = [words[i] for i in np.argsort(-weights, kind="stable")[:MOST_WORDS]]

    sentences: list[Spans] = [[span] for span in pairwise([*remainders.sentences, len(text)])]
    deletions = [*(places[word] for word in words), *sentences]
    exact = len(deletions) * len(text) <= EXACT_CHARACTERS
    left = model.logits([without(text, spans) for spans in deletions]) if exact else remainders.logits(deletions)
    falls = np.split(whole - _log_odds(model, left, number), [len(words)])

    attention = defaultdict(dict, {name: view.attention(remainders.whole) for name, view in model.views.items()})
    keywords = sorted(attention["corpus"].items(), key=lambda item: -item[1])[:MOST_KEYWORDS]
    gates = [attention["word"].get(word) for word in model.vocabulary.translate(words).tolist()]
    return Explanation(
        text,
        model.classes[number],
        float(expit(whole)),
        _view_shares(model, logits, number),
        _ranked(text, deletions[: len(words)], falls[0], gates),
        _ranked(text, sentences, falls[1], [attention["sentence"].get(i) for i in range(len(sentences))]),
        {model.vocabulary.words[word]: weight for word, weight in keywords},
        exact,
    )

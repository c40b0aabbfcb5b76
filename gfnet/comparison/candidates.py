"""The models that a comparison scores, by the names that its table gives them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from gfnet.comparison.ablations import PLAIN_VIEWS, ablations, changed, without_graphs
from gfnet.comparison.textconvonet import predict_by_textconvonet
from gfnet.comparison.word2vec import predict_by_word2vec
from gfnet.config import Config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label
from gfnet.progress import log

FUSION = "fusion"
NO_GRAPHS = "fusion without graphs"
NO_GAT = "fusion without the GAT"
GAT = slice(0, 1)  # among the corpus view's heads
VOTE = slice(1, 2)
PLAIN_GCN = {"layer": "gcn", "voters": 0, "places": False}


class FusedViews(NamedTuple):
    """The fusion of some views of the model that `config` describes.

    Attributes:
        config: The settings of that model.
        views: Those to fuse.
        corpus_heads: Which of the corpus view's heads take part.
    """

    config: Config
    views: tuple[str, ...]
    corpus_heads: slice = slice(None)


class Baseline(NamedTuple):
    """A model that is none of gfnet's, and has no settings.

    Attributes:
        predict: Takes the training rows, some texts and a seed. It trains, and gives those texts' labels.
    """

    predict: Callable[[Corpus, Sequence[str], int], list[Label]]


Candidate = FusedViews | Baseline


def baselines(config: Config, more_encoders: Iterable[str], device: torch.device) -> dict[str, Candidate]:
    """The simpler models to compare with. Without gensim, Word2Vec is left out with a warning.

    Args:
        config: The settings of the whole model, which the baselines share as far as they apply.
        more_encoders: Encoders to score alone, besides the model's own.
        device: Where TextConvoNet trains.
    """

    def variant(**changes: Any) -> FusedViews:
        return _whole_model(changed(config, changes))

    candidates: dict[str, Candidate] = {"TF-IDF + SVM": variant(views=["lexical"], lexical={"places": False})}
    if find_spec("gensim") is None:
        log.warning("leaving out the Word2Vec baseline, which needs gensim; install gfnet's extra `word2vec`")
    else:
        candidates["Word2Vec"] = Baseline(predict_by_word2vec)
    vectors = config.word.vectors_for(config.language)
    candidates["TextConvoNet"] = Baseline(partial(predict_by_textconvonet, device=device, vectors=vectors))
    for encoder in (*config.encoders, *more_encoders):
        candidates[f"{encoder} alone"] = variant(views=["encoder"], encoders=[encoder])
    candidates["encoders, no graph"] = variant(views=PLAIN_VIEWS)
    candidates["encoders + GCN"] = variant(views=["corpus"], corpus=PLAIN_GCN)
    return candidates


def views_and_fusions(config: Config) -> dict[str, Candidate]:
    """Each view of the model alone, the fusion without the graph views, and the whole model.

    The GAT and the vote are also scored apart, since the vote never reads the graph of keywords.
    """
    candidates: dict[str, Candidate] = {}
    for view in config.views:
        candidates[f"{view} view"] = FusedViews(config, (view,))
    if "corpus" in config.views and config.corpus.voters:
        candidates["GAT alone"] = FusedViews(config, ("corpus",), GAT)
        candidates["vote alone"] = FusedViews(config, ("corpus",), VOTE)
        candidates[NO_GAT] = FusedViews(config, config.views, VOTE)
        candidates["fusion without the vote"] = FusedViews(config, config.views, GAT)
    candidates[NO_GRAPHS] = _whole_model(without_graphs(config))
    candidates[FUSION] = _whole_model(config)
    return candidates


def ablated_models(config: Config, names: Iterable[str]) -> dict[str, Candidate]:
    """The whole model under each named ablation."""
    configs = ablations(config, names)
    return {name: _whole_model(ablated) for name, ablated in configs.items()}


def _whole_model(config: Config) -> FusedViews:
    return FusedViews(config, config.views)

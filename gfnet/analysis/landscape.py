"""What a model makes of a sample of documents: maps of its vectors, its node weights, and a piece of its graph."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from gfnet.features.tfidf import count_terms
from gfnet.model.model import Model, gather_vectors
from gfnet.views.corpus import CorpusView
from gfnet.views.documents import Documents

DIMENSIONS = 50  # that t-SNE starts from
WEIGHED_DOCUMENTS = 200
KEYWORDS_PER_CLASS, DOCUMENTS_PER_CLASS, KEYWORDS_PER_DOCUMENT = 4, 5, 4


def _tsne(vectors: Any) -> np.ndarray | None:
    """None if the vectors are too few or all alike."""
    if min(vectors.shape) < 4:
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        reduced = TruncatedSVD(min(DIMENSIONS, min(vectors.shape) - 1), random_state=0).fit_transform(vectors)
    if reduced.std(0).max() < 1e-6:
        return None
    return TSNE(perplexity=min(30, len(reduced) / 3), max_iter=500, random_state=0).fit_transform(normalize(reduced))


def vector_maps(model: Model, documents: Documents) -> dict[str, np.ndarray]:
    counts = count_terms(documents.words, max(1, len(model.vocabulary)))
    vectors = {"TF-IDF": TfidfTransformer().fit_transform(counts), "encoders": documents.vectors.numpy(force=True)}
    if any(view.has_vector for view in model.views.values()):
        vectors["fused"] = gather_vectors(model.run(documents))
    return {name: points for name, own in vectors.items() if (points := _tsne(own)) is not None}


@torch.no_grad()
def node_weights(model: Model, documents: Documents) -> dict[str, np.ndarray]:
    some = [documents.take(np.array([row])) for row in range(min(len(documents), WEIGHED_DOCUMENTS))]
    views = {f"{name} nodes": view for name, view in model.views.items() if name in ("word", "sentence")}
    weights = {name: [x for one in some for x in view.attention(one).values()] for name, view in views.items()}
    return {name: np.array(own) for name, own in weights.items() if own}


def graph_piece(
    model: Model, documents: Documents, groups: Sequence[str], shown: Iterable[str]
) -> list[tuple[int, str, float]]:
    """Links between some classes' most typical keywords and the documents that hold most of those."""
    if "corpus" not in model.views:
        return []
    keywords = cast(CorpusView, model.views["corpus"]).keywords
    links, rows, chosen = keywords.links(documents.words), list[int](), set[int]()
    for group in shown:
        own = np.flatnonzero([name == group for name in groups])
        best = np.argsort(links.mean(0) - links[own].mean(0), kind="stable")[:KEYWORDS_PER_CLASS]
        chosen.update(best.tolist())
        rows += own[np.argsort(-(links[own][:, best] > 0).sum(1), kind="stable")[:DOCUMENTS_PER_CLASS]].tolist()
    columns = np.array(sorted(chosen), np.int64)
    return [
        (row, model.vocabulary.words[keywords.words[columns[place]]], float(weights[place]))
        for row, weights in zip(rows, links[rows][:, columns].toarray(), strict=True)
        for place in np.argsort(-weights, kind="stable")[:KEYWORDS_PER_DOCUMENT]
        if weights[place] > 0
    ]

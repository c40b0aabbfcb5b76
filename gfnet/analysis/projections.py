"""What a model makes of a sample of documents: projections of its vectors, node weights, and a piece of its graph."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from gfnet.features.documents import Documents
from gfnet.features.keyword_links import CorpusFeatures
from gfnet.features.tfidf import count_terms
from gfnet.model.model import Model
from gfnet.views.ensemble import gather_vectors

DIMENSIONS = 50  # that t-SNE starts from
WEIGHED_DOCUMENTS = 200
KEYWORDS_PER_CLASS = 4
DOCUMENTS_PER_CLASS = 5
KEYWORDS_PER_DOCUMENT = 4


class Link(NamedTuple):
    """An edge of the corpus graph, between the document in a row and a keyword, with its TF-IDF."""

    row: int
    keyword: str
    weight: float


def project_vectors(model: Model, documents: Documents) -> dict[str, np.ndarray]:
    """By title, [documents, 2]: t-SNE of the TF-IDF, of the encoders' vectors and of the fused vectors.

    Vectors that the model lacks, or that are too few or all alike, are left out.
    """
    counts = count_terms(documents.words, max(1, len(model.vocabulary)))
    vectors_by_title = {
        "TF-IDF": TfidfTransformer().fit_transform(counts),
        "encoders": documents.vectors,
    }
    if any(view.has_vector for view in model.views.values()):
        vectors_by_title["fused"] = gather_vectors(model.run(documents))

    projections = {}
    for title, vectors in vectors_by_title.items():
        points = _tsne(vectors)
        if points is not None:
            projections[title] = points
    return projections


def node_weights(model: Model, documents: Documents) -> dict[str, np.ndarray]:
    """By title, the readout's weight for every word, and for every sentence, of the first documents."""
    count = min(len(documents), WEIGHED_DOCUMENTS)
    single_documents = [documents.take(np.array([row])) for row in range(count)]
    weights_by_title = {}
    for name, view in model.views.items():
        if name not in ("word", "sentence"):
            continue
        weights: list[float] = []
        for document in single_documents:
            weights.extend(view.attention(document).values())
        if weights:
            weights_by_title[f"{name} nodes"] = np.array(weights)
    return weights_by_title


def graph_piece(model: Model, documents: Documents, groups: Sequence[str], shown: Iterable[str]) -> list[Link]:
    """Links between some classes' most typical keywords and the documents that hold most of those.

    Args:
        model: without a corpus view, it has no links.
        documents: the sample.
        groups: each document's class, or the name of its set of classes.
        shown: the groups to draw from.
    """
    if "corpus" not in model.views:
        return []
    keywords = cast(CorpusFeatures, model.views["corpus"].features).keywords
    tfidf = keywords.links(documents.words)  # sparse [documents, keywords]

    rows: list[int] = []
    typical_keywords: set[int] = set()
    for group in shown:
        members = np.flatnonzero([name == group for name in groups])
        excess = tfidf[members].mean(axis=0) - tfidf.mean(axis=0)
        typical = _largest(excess, KEYWORDS_PER_CLASS)
        typical_keywords.update(typical.tolist())
        holds_typical = tfidf[members][:, typical] > 0
        best_members = _largest(holds_typical.sum(axis=1), DOCUMENTS_PER_CLASS)
        rows.extend(members[best_members].tolist())

    columns = np.array(sorted(typical_keywords), np.int64)
    names = [model.vocabulary.words[word] for word in keywords.words[columns]]
    links = []
    for row, weights in zip(rows, tfidf[rows][:, columns].toarray(), strict=True):
        for column in _largest(weights, KEYWORDS_PER_DOCUMENT):
            if weights[column] > 0:
                links.append(Link(row, names[column], float(weights[column])))
    return links


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The indices of the largest values, largest first. Ties go to the lower index."""
    return np.argsort(-values, kind="stable")[:count]


def _tsne(vectors: Any) -> np.ndarray | None:
    """[rows, 2] from dense or sparse [rows, width]. None if the vectors are too few or all alike."""
    rank_limit = min(vectors.shape)
    if rank_limit < 4:
        return None
    svd = TruncatedSVD(min(DIMENSIONS, rank_limit - 1), random_state=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        reduced = svd.fit_transform(vectors)
    if reduced.std(axis=0).max() < 1e-6:
        return None
    tsne = TSNE(perplexity=min(30, len(reduced) / 3), max_iter=500, random_state=0)
    return tsne.fit_transform(normalize(reduced))

"""From texts to the document–keyword graph, beside scikit-learn with SciPy's sparse products."""

from argparse import Namespace

import numpy as np
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.timing import RACE, load_texts, print_table, race
from gfnet.config import GraphSettings
from gfnet.data.ragged import Ragged, offsets_of, owners, positions_in_rows, runs_from
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.words import STOP_WORDS
from gfnet.graphs.corpus import build_corpus_graph

SETTINGS = GraphSettings(neighbours=None)  # the peer does not prune either


def gfnet(texts: list[str]) -> object:
    return build_corpus_graph(ChunkedCorpus.of(texts), SETTINGS)


def sparse_products(texts: list[str]) -> object:
    """Tokenises once, and counts the pairs as WᵀW of a window × keyword matrix."""
    analyse = TfidfVectorizer(stop_words=list(filter(str.isalpha, STOP_WORDS))).build_analyzer()
    documents = [analyse(text) for text in texts]
    vectoriser = TfidfVectorizer(analyzer=iter, min_df=SETTINGS.min_documents, dtype=np.float32)
    tfidf = vectoriser.fit_transform(documents)
    lengths = np.diff(tfidf.indptr)
    best = np.lexsort((-tfidf.data, owners(lengths)))[positions_in_rows(lengths) < SETTINGS.keywords_per_document]
    keywords = np.unique(tfidf.indices[best])

    numbers = {word: number for number, word in enumerate(vectoriser.get_feature_names_out()[keywords])}
    tokens = Ragged.of([[numbers.get(word, -1) for word in words] for words in documents])
    counts = np.maximum(1, tokens.lengths - SETTINGS.window + 1)
    document = owners(counts)
    sizes = tokens.lengths.clip(0, SETTINGS.window)[document]
    windows = Ragged(
        tokens.values[runs_from(tokens.offsets[document] + positions_in_rows(counts), sizes)], offsets_of(sizes)
    )
    windows = windows.where(windows.values >= 0)
    holds = csr_array((np.ones(len(windows.values), np.float32), windows.values, windows.offsets))
    holds.sum_duplicates()
    holds.data[:] = 1
    pairs = (holds.T @ holds).tocoo()
    alone = pairs.diagonal()
    pairs.data = np.log(pairs.data * len(windows) / (alone[pairs.row] * alone[pairs.col])).clip(0)
    pairs.eliminate_zeros()
    return tfidf[:, keywords], pairs


def run(arguments: Namespace) -> None:
    print_table(*RACE)
    for name in ("mr", "r52", "ohsumed", "tweet_emoji"):
        texts = load_texts(arguments.data, name, "train", "test")
        contenders = {"gfnet": gfnet, "scikit-learn + SciPy": sparse_products}
        work = {key: lambda _, build=build, own=texts: build(own) for key, build in contenders.items()}
        race(f"{name}, {len(texts):,} texts", work, arguments.rounds)

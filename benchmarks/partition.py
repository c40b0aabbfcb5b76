"""The partitioner beside a random one and METIS, and the accuracy of training in parts beside the whole graph's."""

import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
from scipy import sparse

from benchmarks.timing import load_corpus, parser_for, print_row, print_table
from gfnet.config import GraphSettings, make_config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes, to_targets
from gfnet.data.split import make_split
from gfnet.distributed import ALONE
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.keywords import choose_keywords
from gfnet.graphs.partition import HUB_SHARE, partition
from gfnet.solvers.fusion import Fusion
from gfnet.training.fit import fit

Partitioner = Callable[[ChunkedCorpus, np.ndarray, int, int], np.ndarray]


def at_random(blocks: ChunkedCorpus, strata: np.ndarray, parts: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(strata)) % parts


def by_metis(links: sparse.csr_array, blocks: ChunkedCorpus, strata: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """On the documents and keywords, without hubs. Only the documents weigh."""
    import pymetis

    kept = links[:, (links > 0).sum(0) < HUB_SHARE * len(strata)]
    graph = sparse.block_array([[None, kept], [kept.T, None]]).tocsr()
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    weights = np.pad(blocks.words.lengths, (0, kept.shape[1]))
    return np.array(pymetis.part_graph(parts, adjacency, vweights=weights)[1][: len(strata)])


def quality(corpus: Corpus, counts: list[int]) -> None:
    blocks, labels = ChunkedCorpus.of(corpus.texts), to_targets(corpus.labels, sorted(count_classes(corpus.labels)))
    links = choose_keywords(blocks, GraphSettings()).links(blocks.words)
    partitioners: dict[str, Partitioner] = {"gfnet": partition, "random": at_random, "METIS": partial(by_metis, links)}
    partition(blocks, labels, 2, 0)  # compiles
    print_table("parts", "partitioner", "words, furthest from even", "class skew", "parts a keyword is in", "seconds")
    for parts in counts:
        for name, partitioner in partitioners.items():
            start = time.perf_counter()
            part_of = partitioner(blocks, labels, parts, 0)
            seconds, member = time.perf_counter() - start, np.eye(parts)[part_of]
            loads, classes = blocks.words.lengths @ member, member.T @ np.eye(labels.max() + 1)[labels]
            skew = np.abs(classes / classes.sum(1, keepdims=True) - classes.sum(0) / len(labels)).sum(1).mean() / 2
            copies, uneven = (links.T @ member > 0).sum(1).mean(), np.abs(loads / loads.mean() - 1).max()
            print_row(parts, name, f"{uneven:.2%}", f"{skew:.1%}", copies, seconds)


def accuracy(train: Corpus, test: Corpus, counts: list[int], precision: str) -> None:
    """Only the corpus view samples from parts, so the other views are fitted once."""
    settings, split = {"refit": False, "precision": precision}, make_split(train, 0.1, 0)
    truth = to_targets(test.labels, split.classes)

    def logits(**own: object) -> tuple[dict, dict, np.ndarray]:
        fitted = fit(make_config(settings, own), split, ALONE)
        return fitted.held_out_logits, fitted.model.logits(test.texts, cached=True), fitted.held_out_targets

    def row(name: str, parts: int, **own: object) -> None:
        held, new, _ = logits(views="corpus", parts=parts, **own)
        fusion = Fusion.fit(other_held | held, targets)
        scores = new["corpus"][:, 0], fusion.scores(other_new | new)
        print_row(parts, name, *(100 * np.mean(own.argmax(1) == truth) for own in scores))

    other_held, other_new, targets = logits(views="encoder,word,sentence,lexical")
    print_table("parts", "partitioner", "the GAT", "the fusion")
    row("the whole graph, with no cap", 1, corpus={"fanout": None})
    for parts in counts:
        row("gfnet", parts)
        with mock.patch("gfnet.views.training_set.partition", at_random):
            row("random", parts)


def main() -> None:
    parser = parser_for(__doc__, "tweet_emoji")
    parser.add_argument("--parts", type=int, nargs="+", default=[2, 4, 8, 16, 32, 64])
    parser.add_argument("--accuracy", action="store_true", help="train and score, in place of the partitions' measures")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    for name in arguments.corpora:
        train = load_corpus(arguments.data, name, "train")
        print(f"\n{name}, {len(train):,} documents")
        if arguments.accuracy:
            accuracy(train, load_corpus(arguments.data, name, "test"), arguments.parts, arguments.precision)
        else:
            quality(train, arguments.parts)


if __name__ == "__main__":
    main()

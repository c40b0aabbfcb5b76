"""Saves the structure of each corpus's graphs, so that the attention benchmark needs no corpus."""

from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.kernels.graphs import FOLDER, REAL
from benchmarks.timing import load_texts, parser_for
from gfnet.config import Config, GraphSettings
from gfnet.features.chunks import ChunkedCorpus
from gfnet.graphs.corpus import CorpusGraph, build_corpus_graph
from gfnet.graphs.sampler import KeywordSampler


def whole(graph: CorpusGraph) -> sparse.csr_array:
    """Documents and keywords together, a row a target, with self-loops."""
    matrix = sparse.block_array([[None, graph.from_documents[0].T], [graph.from_documents[0], graph.from_keywords]])
    return (matrix + sparse.eye_array(matrix.shape[0])).tocsr()


def sampled(graph: CorpusGraph) -> sparse.csr_array:
    """The larger of the two blocks of a default training step."""
    config, rng = Config(), np.random.default_rng(0)
    rows = rng.choice(graph.from_documents[0].shape[1], config.training.batch_size, replace=False)
    keywords = np.unique(graph.from_documents[0][:, rows].tocoo().row)
    sample = KeywordSampler(graph, True, config.corpus.fanout).sample(graph.from_documents[0], keywords, rng)
    loops = np.arange(len(keywords))
    targets = np.concatenate([loops, sample.from_keywords.targets, sample.from_documents.targets])
    sources = np.concatenate([loops, sample.from_keywords.sources, sample.from_documents.sources])
    shape = len(keywords), len(sample.keywords) + len(sample.documents)
    return sparse.csr_array((np.ones(len(sources)), (targets, sources)), shape)


def main() -> None:
    parser = parser_for(__doc__, *REAL)
    parser.add_argument("--out", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.corpora:
        blocks = ChunkedCorpus.of(load_texts(arguments.data, name, "train", "test"))
        pruned, full = (build_corpus_graph(blocks, GraphSettings(**own)) for own in ({}, {"neighbours": None}))
        for suffix, matrix in {"": whole(pruned), "-unpruned": whole(full), "-batch": sampled(pruned)}.items():
            matrix.sort_indices()
            fields = {"sources": matrix.indices.astype(np.int32), "offsets": matrix.indptr, "count": matrix.shape[1]}
            np.savez_compressed(arguments.out / f"{name}{suffix}.npz", **fields)
            print(f"{name}{suffix}: {matrix.nnz:,} edges")


if __name__ == "__main__":
    main()

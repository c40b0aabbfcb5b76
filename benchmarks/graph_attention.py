"""Graph attention, forward and backward, on each corpus's default graph, beside PyTorch Geometric."""

from collections.abc import Callable
from functools import partial

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional
from torch_geometric.utils import scatter, softmax

from benchmarks.timing import load_texts, parser_for, print_header, race
from gfnet.config import GraphSettings
from gfnet.corpus.words import Vocabulary
from gfnet.graphs.corpus import build_corpus_graph
from gfnet.hardware import default_device, uses_bf16
from gfnet_kernels import Graph, graph_attention

HEADS = 8


def adjacency(texts: list[str]) -> sparse.coo_array:
    """Documents and keywords together, a row a target, with self-loops."""
    vocabulary, words = Vocabulary.learn(texts)
    graph = build_corpus_graph(words, vocabulary, GraphSettings())
    matrix = sparse.block_array([[None, graph.from_documents.T], [graph.from_documents, graph.from_keywords]])
    return (matrix + sparse.eye_array(matrix.shape[0])).tocsr().tocoo()


def pyg(values: Tensor, source_scores: Tensor, target_scores: Tensor, edge_index: Tensor, bias: Tensor) -> Tensor:
    """The steps of `GATConv` after its projection, on edges sorted by target."""
    sources, targets = edge_index
    scores = source_scores.index_select(0, sources) + target_scores.index_select(0, targets)
    weights = softmax(functional.leaky_relu(scores, 0.2) + bias[:, None], targets, num_nodes=len(values))
    return scatter(weights[..., None] * values.index_select(0, sources), targets, dim_size=len(values))


def contenders(matrix: sparse.coo_array, width: int) -> dict[str, Callable[[], object]]:
    device, nodes = default_device(), matrix.shape[0]
    dtype = torch.bfloat16 if device.type == "cuda" and uses_bf16("auto", device) else torch.float32
    edge_index = torch.stack([torch.tensor(matrix.col), torch.tensor(matrix.row)]).to(device, torch.int64)
    bias = torch.tensor(matrix.data).log().to(device, dtype)
    shapes = [(nodes, HEADS, width), (nodes, HEADS), (nodes, HEADS)]
    inputs = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]
    upstream = torch.randn_like(inputs[0])

    def both_ways(attend: Callable[..., Tensor], graph: Graph | Tensor) -> object:
        return torch.autograd.grad(attend(*inputs, graph, bias), inputs, upstream)

    torch.compiler.reset()
    return {
        "gfnet": partial(both_ways, graph_attention, Graph.from_edge_index(edge_index, nodes)),
        "PyG, compiled": partial(both_ways, torch.compile(pyg, dynamic=False), edge_index),
        "PyG, eager": partial(both_ways, pyg, edge_index),
    }


def main() -> None:
    parser = parser_for(__doc__, "mr", "ohsumed")
    parser.add_argument("--widths", nargs="+", type=int, default=[32])
    arguments = parser.parse_args()
    print_header("numba", "torch-geometric")
    for name in arguments.corpora:
        matrix = adjacency(load_texts(arguments.data, name, "train", "test"))
        for width in arguments.widths:
            race(f"{name}, {matrix.nnz:,} edges, D={width}", contenders(matrix, width), arguments.rounds)


if __name__ == "__main__":
    main()

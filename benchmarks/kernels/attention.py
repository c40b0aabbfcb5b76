"""Graph attention beside its peers: the operator with an edge bias, and the whole `GATConv` layer."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.kernels import attention_peers as peers
from benchmarks.kernels.graphs import FOLDER, GENERATED, REAL, Edges, load_graph
from benchmarks.kernels.measure import DEVICE, Contender, floor_ms, race
from benchmarks.kernels.report import DTYPES, OURS, Case, parser_for, report
from gfnet_kernels import GATConv, Graph, graph_attention

HEADS, WIDTH, LAYER_INPUTS = 8, 32, 256
INDEX_BYTES = 200  # an edge's traffic beside its two rows of features: indices, scores and their gradients
PYG_COPIES = 4.5  # tensors of E×H×D that eager PyG holds at its peak


def _require_room(copies: float, edges: Edges, width: int, dtype: torch.dtype) -> None:
    """A GPU raises when it runs out of memory, but on a CPU the system would end the process."""
    needed = copies * edges.index.size(1) * HEADS * width * dtype.itemsize
    if DEVICE.type == "cpu" and needed > 0.7 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise MemoryError(f"it would need about {needed / 2**30:.0f} GB")


def operators(
    edges: Edges, width: int, dtype: torch.dtype, heads: int = HEADS, **options: str | None
) -> dict[str, Callable[[], Contender]]:
    new, (sources, targets) = partial(torch.randn, device=DEVICE, dtype=dtype), edges.nodes
    leaves = [new(shape, requires_grad=True) for shape in [(sources, heads, width), (sources, heads), (targets, heads)]]
    bias, graph = new(edges.index.size(1)), Graph.from_edge_index(edges.index, edges.nodes)

    def peer(make: Callable[[Edges], peers.Attend], copies: float) -> Contender:
        _require_room(copies, edges, width, dtype)
        return Contender(partial(make(edges), *leaves, bias), leaves)

    def cudnn() -> Contender:
        inputs = leaves[0], (new(2, heads, width) / width**0.5).requires_grad_()
        return Contender(partial(peers.cudnn(edges), *inputs), inputs)

    return {
        OURS: lambda: Contender(partial(graph_attention, *leaves, graph, bias, **options), leaves),
        "PyG, eager": partial(peer, peers.pyg, PYG_COPIES),
        "PyG, compiled": partial(peer, peers.pyg_compiled, PYG_COPIES / 2),
        "torch-scatter + torch-sparse": partial(peer, peers.scatter_sparse, 0),
    } | ({"cuDNN mha_gat": cudnn} if DEVICE.type == "cuda" else {})


def layers(edges: Edges, dtype: torch.dtype, **options: str | None) -> dict[str, Callable[[], Contender]]:
    """Every layer gets the plain `edge_index`, which already has its self-loops."""
    x = torch.randn(edges.nodes[0], LAYER_INPUTS, device=DEVICE, dtype=dtype, requires_grad=True)

    def contender(kind: type, wrap: Callable = lambda layer: layer, **own: str | None) -> Contender:
        layer = kind(LAYER_INPUTS, WIDTH, HEADS, add_self_loops=False, **own).to(DEVICE, dtype)
        return Contender(partial(wrap(layer), x, edges.index), [x, *layer.parameters()])

    def pyg(*wrap: Callable) -> Contender:
        import torch_geometric

        _require_room(PYG_COPIES, edges, WIDTH, dtype)
        return contender(torch_geometric.nn.GATConv, *wrap)

    compiled = partial(pyg, partial(torch.compile, dynamic=False))
    return {OURS: partial(contender, GATConv, **options), "PyG, eager": pyg, "PyG, compiled": compiled}


def cases(arguments: Namespace) -> Iterator[Case]:
    dtype, options = DTYPES[arguments.dtype], {"implementation": "triton" if arguments.rehearse else None}
    for name in arguments.graphs:
        edges = load_graph(name, arguments.folder, DEVICE)
        count, real = edges.index.size(1), name.removesuffix("-unpruned") in REAL

        def floor(width: int, count: int = count) -> float:
            return floor_ms(dtype, count * (2 * HEADS * width * dtype.itemsize + INDEX_BYTES), 0)

        for width in arguments.widths if real else [WIDTH]:
            results = race(operators(edges, width, dtype, **options))
            yield Case(
                "real graphs" if real else "other graphs", f"{name}, {count:,} edges, D={width}", floor(width), results
            )
        if name == arguments.graphs[0] and edges.nodes[0] == edges.nodes[1]:
            projection = floor_ms(dtype, 0, 6 * edges.nodes[0] * LAYER_INPUTS * HEADS * WIDTH)
            results = race(layers(edges, dtype, **options))
            yield Case("layer", f"GATConv on {name}, D={WIDTH}", floor(WIDTH) + projection, results)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER, help="what `prepare` wrote; default: %(default)s")
    parser.add_argument("--graphs", nargs="+", help=f"saved graphs, or any of {', '.join(GENERATED)}")
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 32, 64], help="D on the real graphs")
    arguments = parser.parse_args()
    if arguments.rehearse:
        arguments.graphs = ["tiny"]
    elif not arguments.graphs:
        # On a CPU, eager PyG needs tens of gigabytes for the unpruned graphs.
        gpu = DEVICE.type == "cuda"
        wanted = [*(f"{name}-unpruned" if gpu else name for name in REAL), "mr-batch", "ohsumed-batch"]
        saved = [name for name in wanted if (arguments.folder / f"{name}.npz").exists()]
        if saved != wanted:
            print(f"{arguments.folder} lacks real graphs; `python -m benchmarks.kernels.prepare` makes them")
        arguments.graphs = [*saved, "uniform", *["power-law"] * gpu]
    report("attention", arguments, cases(arguments))


if __name__ == "__main__":
    main()

"""Graph attention beside its peers: the operator with an edge bias, and the whole `GATConv` layer."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.kernels import attention_peers as peers
from benchmarks.kernels.graphs import FOLDER, GENERATED, REAL, Edges, load_graph
from benchmarks.kernels.measure import DEVICE, ON_GPU, OURS, Case, Contender, Floor, Makers
from benchmarks.kernels.running import Setup, run_benchmarks
from gfnet_kernels import GATConv, Graph, graph_attention

HEADS = 8
WIDTH = 32
LAYER_INPUTS = 256
INDEX_BYTES = 200  # an edge's traffic beside its two rows of features: indices, scores and their gradients
PYG_COPIES = 4.5  # tensors of E×H×D that eager PyG holds at its peak


def _require_room(copies: float, edges: Edges, width: int, dtype: torch.dtype) -> None:
    """Raises if that many tensors of E×H×D would nearly fill the device. On a CPU, the system would end the process."""
    needed = copies * edges.index.size(1) * HEADS * width * dtype.itemsize
    if ON_GPU:
        memory = torch.cuda.get_device_properties(DEVICE).total_memory
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > 0.7 * memory:
        raise MemoryError(f"it would need about {needed / 2**30:.0f} GB")


def _floor(edges: Edges, width: int, dtype: torch.dtype) -> Floor:
    return Floor(edges.index.size(1) * (2 * HEADS * width * dtype.itemsize + INDEX_BYTES), flop=0)


def operators(edges: Edges, width: int, setup: Setup, heads: int = HEADS) -> Makers:
    """Each contender's plan or sparse format is made beforehand."""
    random = partial(torch.randn, device=DEVICE, dtype=setup.dtype)
    sources, targets = edges.nodes
    shapes = (sources, heads, width), (sources, heads), (targets, heads)
    leaves = [random(shape, requires_grad=True) for shape in shapes]
    bias = random(edges.index.size(1))

    def ours() -> Contender:
        graph = Graph.from_edge_index(edges.index, edges.nodes)
        return Contender(partial(graph_attention, *leaves, graph, bias, implementation=setup.implementation), leaves)

    def peer(make: Callable[[Edges], peers.Attend], copies: float) -> Contender:
        _require_room(copies, edges, width, setup.dtype)
        return Contender(partial(make(edges), *leaves, bias), leaves)

    def cudnn(**options: bool) -> Contender:
        attention = (random(2, heads, width) / width**0.5).requires_grad_()
        return Contender(partial(peers.cudnn(edges, **options), leaves[0], attention), [leaves[0], attention])

    makers = {
        OURS: ours,
        "PyG, eager": partial(peer, peers.pyg, PYG_COPIES),
        "PyG, compiled": partial(peer, peers.pyg_compiled, PYG_COPIES / 2),
        "torch-scatter + torch-sparse": partial(peer, peers.scatter_sparse, 0),
    }
    if ON_GPU:
        makers["cuDNN mha_gat"] = cudnn
        makers["cuDNN mha_gat, fp32 sums"] = partial(cudnn, high_precision_dgrad=True, high_precision_wgrad=True)
        makers["cuDNN mha_gat, deterministic"] = partial(cudnn, deterministic=True)
    return makers


def operator_case(graph: str, folder: Path, width: int, setup: Setup) -> tuple[str, Floor, Makers]:
    edges = load_graph(graph, folder, DEVICE)
    name = f"{graph}, {edges.index.size(1):,} edges, D={width}"
    return name, _floor(edges, width, setup.dtype), operators(edges, width, setup)


def layer_case(graph: str, folder: Path, new_graph: bool, setup: Setup) -> tuple[str, Floor, Makers]:
    """Every layer gets the plain `edge_index`, which already has its self-loops.

    With `new_graph`, gfnet's checks and sorts the edges in every call, as it must for a sampler's graphs.
    """
    edges = load_graph(graph, folder, DEVICE)
    x = torch.randn(edges.nodes[0], LAYER_INPUTS, device=DEVICE, dtype=setup.dtype, requires_grad=True)
    features = x if edges.nodes[0] == edges.nodes[1] else (x, x.detach()[: edges.nodes[1]])

    def build(kind: type, **options: str | None) -> nn.Module:
        return kind(LAYER_INPUTS, WIDTH, HEADS, add_self_loops=False, **options).to(DEVICE, setup.dtype)

    def ours() -> Contender:
        layer = build(GATConv, implementation=setup.implementation)

        def forward() -> Tensor:
            return layer(features, Graph.from_edge_index(edges.index, edges.nodes) if new_graph else edges.index)

        return Contender(forward, [x, *layer.parameters()])

    def pyg(compiled: bool) -> Contender:
        import torch_geometric

        _require_room(PYG_COPIES, edges, WIDTH, setup.dtype)
        layer = build(torch_geometric.nn.GATConv)
        call = torch.compile(layer, dynamic=False) if compiled else layer
        return Contender(partial(call, features, edges.index), [x, *layer.parameters()])

    name = f"GATConv on {graph}, planned in each call" if new_graph else f"GATConv on {graph}"
    floor = _floor(edges, WIDTH, setup.dtype)._replace(flop=6 * edges.nodes[0] * LAYER_INPUTS * HEADS * WIDTH)
    return name, floor, {OURS: ours, "PyG, eager": partial(pyg, False), "PyG, compiled": partial(pyg, True)}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, default=FOLDER, help="what `prepare` wrote; default: %(default)s")
    parser.add_argument("--graphs", nargs="+", help=f"saved graphs, or any of {', '.join(GENERATED)}")
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 32, 64], help="D on the real graphs")


def _default_graphs(folder: Path) -> list[str]:
    # On a CPU, eager PyG needs tens of gigabytes for the unpruned graphs.
    whole = [f"{name}-unpruned" for name in REAL] if ON_GPU else list(REAL)
    wanted = [*whole, "mr-batch", "ohsumed-batch"]
    saved = [name for name in wanted if (folder / f"{name}.npz").exists()]
    if saved != wanted:
        print(f"{folder} lacks real graphs; `python -m benchmarks.kernels.prepare` makes them")
    return [*saved, "uniform", "power-law"] if ON_GPU else [*saved, "uniform"]


def cases(arguments: Namespace, setup: Setup) -> list[Case]:
    folder = arguments.folder
    graphs = ["tiny"] if setup.rehearse else arguments.graphs or _default_graphs(folder)
    found = [Case("layer", partial(layer_case, graphs[0], folder, False, setup))]
    if "mr-batch" in graphs:
        found.append(Case("layer, new graphs", partial(layer_case, "mr-batch", folder, True, setup)))
    for graph in graphs:
        if graph.removesuffix("-unpruned") in REAL:
            for width in arguments.widths:
                found.append(Case("real graphs", partial(operator_case, graph, folder, width, setup)))
        else:
            found.append(Case("other graphs", partial(operator_case, graph, folder, WIDTH, setup)))
    return found


if __name__ == "__main__":
    run_benchmarks(__doc__, "attention")

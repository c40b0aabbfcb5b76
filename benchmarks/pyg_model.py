"""A training epoch of `torch_geometric.nn.GAT` on a corpus graph, before and after `fuse_layers`.

The model has two layers of 8 heads, 256 wide, on 128 random features. An epoch is one step on the whole graph, or
one for each sampled batch. Those are sampled beforehand, and the fused layers plan their edges within the step.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GAT

from benchmarks.peers import WholeGraph
from benchmarks.timing import RACE, load_texts, parser_for, print_machine, print_table, race
from gfnet.hardware import default_device
from gfnet_kernels import fuse_layers

FEATURES = 128
CLASSES = 20
BATCH = 512  # documents
FANOUT = 10


class Batch(NamedTuple):
    features: Tensor  # [nodes, FEATURES]
    edges: Tensor  # [2, edges]
    labels: Tensor  # of the first nodes


def sampled_batches(graph: WholeGraph, labels: Tensor) -> list[Batch]:
    order = np.random.default_rng(0).permutation(len(labels))
    batches = []
    for rows in np.array_split(order, -(-len(order) // BATCH)):
        neighbourhood = graph.sample(rows, FANOUT)
        features = torch.cat([graph.features[rows], graph.features[neighbourhood.stored]])
        batches.append(Batch(features, neighbourhood.both_hops, labels[rows]))
    return batches


def trainer(model: nn.Module, call: Callable[..., Tensor], batches: Sequence[Batch]) -> Callable[[int], None]:
    """A function that trains the model for an epoch, through `call`."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train_an_epoch(_: int) -> None:
        for features, edges, labels in batches:
            functional.cross_entropy(call(features, edges)[: len(labels)], labels).backward()
            optimizer.step()
            optimizer.zero_grad()

    return train_an_epoch


def compare(case: str, batches: Sequence[Batch], rounds: int) -> None:
    model = GAT(FEATURES, 256, num_layers=2, out_channels=CLASSES, heads=8).to(default_device())
    ways = {
        "fused": fuse_layers,
        "PyG, eager": lambda model: model,
        "PyG, compiled": partial(torch.compile, dynamic=len(batches) > 1),
    }
    contenders = {}
    for name, prepare in ways.items():
        own = copy.deepcopy(model)
        contenders[name] = trainer(own, prepare(own), batches)
    edges = sum(batch.edges.size(1) for batch in batches) // len(batches)
    race(f"{case}, {edges:,} edges a step", contenders, rounds)


def main() -> None:
    parser = parser_for(__doc__, "ohsumed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = default_device()
    print_machine("torch_geometric")
    print_table(*RACE)
    for name in options.corpora:
        texts = load_texts(options.data, name, "train")
        graph = WholeGraph(texts, FEATURES, CLASSES, "gat", device)
        labels = torch.randint(CLASSES, (len(texts),), device=device)
        compare(f"{name}, whole", [Batch(graph.features, graph.edges, labels)], options.rounds)
        compare(f"{name}, sampled", sampled_batches(graph, labels), options.rounds)


if __name__ == "__main__":
    main()

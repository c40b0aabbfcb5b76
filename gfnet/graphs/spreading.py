"""Lets labels, and guesses at them, flow along the edges between similar documents.

A document's *belief* is its probability of each class.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.config import NeighbourSettings
from gfnet.distributed import Ranks
from gfnet.graphs.neighbours import nearest_neighbours
from gfnet.hardware.transfer import to_device
from gfnet_kernels import Graph, graph_attention
from gfnet_kernels.dispatch import Implementation
from gfnet_kernels.planning import plan_graph

SHARPNESS = 10.0  # an edge's attention score, over its cosine
HEARD = 0.6  # the part of a belief that comes from the neighbours
DOUBTFUL_SHIFTS = (0.2, 0.4)  # between these values of `shift`, trust in the labelled rows' shares falls to none
GUESSES_WEIGHT = 50  # the unlabelled rows' own guesses at the shares count as much as this many labelled rows
MOST_SCALE = 20.0  # so that balancing overturns only the beliefs that are in doubt
BALANCING_ROUNDS = 20
TINY = 1e-9


def spread(
    vectors: Tensor,
    beliefs: Tensor,
    listeners: np.ndarray,
    settings: NeighbourSettings,
    implementation: Implementation | None,
    ranks: Ranks,
) -> Tensor:
    """The beliefs after some rounds, in each of which a listener mixes its first belief with its neighbours' latest.

    Args:
        vectors: [documents, width], of length 1.
        beliefs: [documents, classes] at the start. A document that listens on no rank keeps its own.
        listeners: this rank's documents. It alone finds and holds the edges that enter them.
        settings: the numbers of neighbours and rounds.
        implementation: of the attention kernel.
        ranks: all call this together with the same vectors and beliefs, and get the same result.
    """
    device = vectors.device
    if len(listeners):
        edges = nearest_neighbours(vectors, listeners, settings.count)
        plan = plan_graph(edges.sources, edges.targets, len(vectors), len(listeners), chunked=True, backward=False)
        rows, plan, scores = to_device((listeners, plan, SHARPNESS * edges.cosines), device)
        graph = Graph.from_plan(plan)
        zeros = torch.zeros(len(vectors), 1, device=device)  # the nodes have no scores of their own

    latest = beliefs
    for _ in range(settings.rounds):
        changes = torch.zeros_like(beliefs)
        if len(listeners):
            heard = graph_attention(
                latest[:, None], zeros, zeros[: len(rows)], graph, scores, implementation=implementation
            )
            changes[rows] = HEARD * (heard[:, 0] - beliefs[rows])
        ranks.barrier()
        latest = beliefs + ranks.all_reduce(changes)
    return latest


def shift(shares: Tensor, estimates: Tensor, labelled: int) -> float:
    """How unlike the labelled rows' the unlabelled rows' classes seem, as a χ² for each degree of freedom.

    If the labelled rows are a random sample, this stays well below 1, since a regression's estimates are damped.

    Args:
        shares: [classes] among the labelled rows.
        estimates: [classes], a regression's mean estimate for the unlabelled rows.
        labelled: how many rows are.
    """
    squares = (estimates - shares).square() / shares.clamp(min=1 / labelled)
    return labelled * float(squares.sum()) / (len(shares) - 1)


def balance(beliefs: Tensor, shares: Tensor, estimates: Tensor, labelled: int) -> Tensor:
    """Sharpens the unlabelled rows' beliefs, and scales each class towards its share among the labelled rows.

    That undoes the pull of large or central classes. But a user who labels five rows of each class says nothing of
    their shares, and forcing those would mislabel most of a skewed corpus. So it is done only as far as `shift` allows.

    Args:
        beliefs: [unlabelled rows, classes], for one label a row.
        shares: as for `shift`.
        estimates: likewise.
        labelled: likewise.
    """
    sharp = functional.normalize(beliefs.square(), p=1)
    trust = float(np.interp(shift(shares, estimates, labelled), DOUBTFUL_SHIFTS, (1, 0)))
    wanted = sharp.mean(0).lerp(shares, trust * labelled / (labelled + GUESSES_WEIGHT))

    scales = torch.ones_like(shares)
    for _ in range(BALANCING_ROUNDS):
        found = functional.normalize(sharp * scales, p=1).mean(0)
        scales = (scales * (wanted + TINY) / (found + TINY)).clamp(1 / MOST_SCALE, MOST_SCALE)
    return functional.normalize(sharp * scales, p=1)

"""The two exchanges of a ZeRO step, on a flat tensor of which each rank owns one equal piece.

Each sends (R − 1)/R of the tensor from every one of R ranks, and returns before that is done.
NCCL has both. Gloo's reduce-scatter is a whole all-reduce, and its all-gather takes four times as long as sending the
pieces does, so CPU ranks send them to each other.
"""

from typing import Any, NamedTuple

from torch import Tensor, distributed

from gfnet.distributed import Ranks


class Transfer(NamedTuple):
    """An exchange that is under way."""

    requests: list[Any]
    results: list[Tensor]

    def wait(self) -> list[Tensor]:
        """The results. On a GPU the stream waits for them, and the host goes on."""
        for request in self.requests:
            request.wait()
        return self.results


def reduce_scatter(flat: Tensor, ranks: Ranks) -> Transfer:
    """Its results add up to this rank's piece of the sum of all ranks' tensors. It may overwrite `flat`."""
    pieces = flat.view(ranks.size, -1)
    own = pieces[ranks.rank]
    if ranks.device.type != "cpu":
        return Transfer([distributed.reduce_scatter_tensor(own, flat, async_op=True)], [own])

    received = {peer: own.new_empty(len(own)) for peer in _peers(ranks)}
    requests = [distributed.irecv(piece, peer) for peer, piece in received.items()]
    requests += [distributed.isend(pieces[peer], peer) for peer in _peers(ranks)]
    return Transfer(requests, [own, *received.values()])


def all_gather(flat: Tensor, ranks: Ranks) -> Transfer:
    """Overwrites each other rank's piece with that rank's. Its one result is `flat`."""
    pieces = flat.view(ranks.size, -1)
    own = pieces[ranks.rank]
    if ranks.device.type != "cpu":
        return Transfer([distributed.all_gather_into_tensor(flat, own, async_op=True)], [flat])

    requests = [distributed.irecv(pieces[peer], peer) for peer in _peers(ranks)]
    requests += [distributed.isend(own, peer) for peer in _peers(ranks)]
    return Transfer(requests, [flat])


def _peers(ranks: Ranks) -> list[int]:
    """The other ranks, starting with the next, so that they do not all send to the same one at once."""
    return [(ranks.rank + distance) % ranks.size for distance in range(1, ranks.size)]

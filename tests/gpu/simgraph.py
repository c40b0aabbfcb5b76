"""CUDA graphs for the simulated device: a capture records each operator with its tensors, and a replay repeats them.

As on a GPU, a replay runs no Python, so it keeps every number, size and address of the capture. A capture leaves no
results: what it overwrote is put back, and the floats that it made are NaN until the first replay. Waiting for the
device or copying to it during a capture is a fault. Graphs that share a pool do not overwrite each other here.
"""

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph:
    """Stands in for `torch.cuda.CUDAGraph`.

    Args:
        sim: the simulation.
        suspended: a context within which it checks and counts nothing.
        where: gives a tensor's device, or None for the host.
    """

    def __init__(self, sim, suspended, where):
        self.sim = sim
        self.suspended = suspended
        self.where = where
        self.calls = []  # each with its arguments, and the tensors that take its results
        self.names = []  # of the operators
        self.overwritten = []  # each tensor with its values from before

    def capture_begin(self, pool=None, **options):
        self.random_state = self.sim.generator.get_state()
        self.sim.capture = self

    def add_operator(self, compute, args, kwargs, written):
        """Runs it too, since that is how its results get their shapes."""
        self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        result = compute(*args, **kwargs)
        results = [] if written else tree_map_only(Tensor, lambda x: x.data, tree_leaves(result))
        self.calls.append((compute, *self._as_they_stand((args, kwargs)), results))
        return result

    def add_kernel(self, launch, args, kwargs):
        self.calls.append((launch, *self._as_they_stand((args, kwargs)), []))

    def capture_end(self):
        self.sim.capture = None
        self.sim.generator.set_state(self.random_state)
        with self.suspended():
            for tensor, before in reversed(self.overwritten):
                tensor.data.copy_(before)
            for *_, results in self.calls:
                for tensor in results:
                    if isinstance(tensor, Tensor) and tensor.is_floating_point():
                        tensor.data.fill_(torch.nan)
        self.overwritten = []

    def replay(self):
        self.sim.count("op", "graph")
        self.sim.replayed.update(self.names)
        with self.suspended(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            for call, args, kwargs, results in self.calls:
                for kept, fresh in zip(results, tree_leaves(call(*args, **kwargs)), strict=False):
                    if isinstance(kept, Tensor):
                        kept.copy_(fresh)

    def pool(self):
        return (0, 0)

    def _as_they_stand(self, arguments):
        """A device's tensor is kept by its memory, and the host's by its value."""
        return tree_map_only(Tensor, lambda x: x.clone() if self.where(x) is None else x.data, arguments)

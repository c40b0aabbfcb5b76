"""Takes a module's loss and its gradients from a CUDA graph, in one launch where they would need hundreds.

A graph holds for one size of every input, so the batches must have been padded to a few sizes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from gfnet.errors import first_line
from gfnet.hardware.capture import Recorder, side_by_side
from gfnet.progress import log

MOST_GRAPHS = 16  # each keeps its own gradients; batches of any further size run eagerly
TOLERANCE = 1e-4  # of a replay's results, over their norm; sums with atomics differ from run to run


class _Graph(NamedTuple):
    inputs: list[Tensor]  # what a replay reads
    replay: Callable[[], None]
    results: list[Tensor | None]  # what it overwrites: the loss, and the gradient of each of `_differentiated`


def _differentiated(module: nn.Module, vectors: Tensor) -> list[Tensor]:
    return [tensor for tensor in (vectors, *module.parameters()) if tensor.requires_grad]


def _tensors_of(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _copy_all(destinations: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """In one launch for each dtype."""
    positions = defaultdict(list)
    for position, source in enumerate(sources):
        positions[source.dtype].append(position)
    for alike in positions.values():
        torch._foreach_copy_([destinations[each] for each in alike], [sources[each] for each in alike])


def _loss_and_gradients(module: nn.Module, vectors: Tensor, batch: Any) -> list[Tensor | None]:
    """Differentiates aliases of the parameters, so that no hook of theirs fires and no other stream takes part."""
    aliases = {name: each.detach().requires_grad_(each.requires_grad) for name, each in module.named_parameters()}
    leaves = [tensor for tensor in (vectors, *aliases.values()) if tensor.requires_grad]
    with torch.autograd.set_multithreading_enabled(False):
        loss = torch.func.functional_call(module, aliases, (vectors, batch))
        return [loss.detach(), *torch.autograd.grad(loss, leaves, allow_unused=True)]


class _Replay(torch.autograd.Function):
    """Takes a graph and its inputs, and then for autograd's sake the tensors that it differentiates."""

    @staticmethod
    def forward(ctx: Any, graph: _Graph, inputs: list[Tensor], *_: Tensor) -> Any:
        _copy_all(graph.inputs, inputs)
        graph.replay()
        copies = iter(torch._foreach_mul(_tensors_of(graph.results), 1.0))  # the next replay may come before backward
        loss, *ctx.gradients = [None if result is None else next(copies) for result in graph.results]
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients  # autograd copies a gradient that anything else still holds
        torch._foreach_mul_(_tensors_of(gradients), upstream)
        return None, None, *gradients


class Replayer:
    """Calls a module that takes vectors and a batch to a loss, and that never waits for the device.

    The first graph is checked against an eager pass. After any failure, all later passes are eager.

    Args:
        module: in training mode, with whole parameters on a CUDA device.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self._recorder: Recorder | None = Recorder()
        self._stream = torch.cuda.Stream(next(module.parameters()).device)
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, vectors: Tensor, batch: Any) -> Tensor:
        """The module's loss, with gradient."""
        leaves = tree_leaves((vectors, batch))
        differentiated = _differentiated(self.module, vectors)
        sizes = tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        addresses = tuple(parameter.untyped_storage().data_ptr() for parameter in self.module.parameters())
        key = (sizes, addresses, len(differentiated))

        if key not in self._graphs and len(self._graphs) < MOST_GRAPHS:
            self._try_to_capture(key, vectors, batch)
        if key not in self._graphs:
            return self.module(vectors, batch)
        return _Replay.apply(self._graphs[key], _tensors_of(leaves), *differentiated)

    def _try_to_capture(self, key: Hashable, vectors: Tensor, batch: Any) -> None:
        """It leaves torch's generator as it was."""
        if self._recorder is None:
            return
        device = vectors.device
        inputs = tree_map_only(Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), (vectors, batch))

        def work() -> list[Tensor | None]:
            return _loss_and_gradients(self.module, *inputs)

        with side_by_side([self._stream], device), torch.cuda.stream(self._stream):
            with torch.random.fork_rng([device]):
                expected = work()  # this also compiles the kernels for these sizes, which a capture could not
            try:
                replay, results = self._recorder.record(work)
            except RuntimeError as error:
                self._stop_capturing(f"capturing one failed: {first_line(error)}")
                return
            if not self._graphs:
                with torch.random.fork_rng([device]):
                    replay()
                if not _agree(_tensors_of(results), _tensors_of(expected)):
                    self._stop_capturing("a replayed step differed from an eager one")
                    return
        self._graphs[key] = _Graph([tensor.detach() for tensor in _tensors_of(inputs)], replay, results)

    def _stop_capturing(self, reason: str) -> None:
        log.warning("training the views without CUDA graphs, which is slower, because %s", reason)
        self._recorder = None
        self._graphs.clear()


def _agree(actual: list[Tensor], expected: list[Tensor]) -> bool:
    """The loss and the gradients are judged apart, since either may be far the larger."""
    differences = torch._foreach_sub(actual, expected)
    return all(
        bool(nn.utils.get_total_norm(differences[part]) <= TOLERANCE * nn.utils.get_total_norm(expected[part]))
        for part in (slice(1), slice(1, None))
    )

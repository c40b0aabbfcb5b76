"""Records work on a CUDA device as a graph, which one launch then repeats."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


@contextmanager
def side_by_side(streams: Sequence[torch.cuda.Stream], device: torch.device) -> Iterator[None]:
    """Those streams start after the current one, which then waits for them all.

    So autograd, DeepSpeed's hooks and the allocator can all go on as if there were one stream.
    """
    current = torch.cuda.current_stream(device)
    for stream in streams:
        stream.wait_stream(current)
    try:
        yield
    finally:
        for stream in streams:
            current.wait_stream(stream)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Destroying another graph would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Recorder:
    """Its graphs share their memory, so a replay may overwrite what any of the others has computed."""

    def __init__(self) -> None:
        self._pool: Any = None

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Captures `work` on the current stream, which must not be the default one, without running it.

        Returns:
            A function that replays it, and the tensors that `work` returned, which each replay overwrites.
        """
        graph = torch.cuda.CUDAGraph()
        # Unlike `torch.cuda.graph`, this neither waits for the device nor empties the allocator's cache.
        with _without_garbage_collection():
            graph.capture_begin(self._pool, capture_error_mode="thread_local")  # a loader may pin memory meanwhile
            try:
                result = work()
            finally:
                _end_capture(graph)
        self._pool = graph.pool()
        return graph.replay, result


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    """A spoilt capture leaves torch's generator refusing to draw, until another capture has ended."""
    try:
        graph.capture_end()
    except RuntimeError:
        scratch = torch.empty(1, device="cuda")
        harmless = torch.cuda.CUDAGraph()
        harmless.capture_begin(capture_error_mode="thread_local")
        scratch.zero_()
        harmless.capture_end()
        raise

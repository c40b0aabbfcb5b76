"""The processes of a run. A single process is a run of one rank."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed

from gfnet.errors import GfnetError
from gfnet.roll_call import RollCall

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    """This process's place among those of a run, and the ways in which they communicate.

    Every rank must call the methods that communicate, and in the same order. Those that take tensors have a short
    time limit on GPUs, so after work of unequal length call `barrier` first. The others wait by themselves.

    Attributes:
        device: the one that this rank computes on.
        rank: its number. Rank 0 is the main rank.
        size: the number of ranks.
        distributed: whether a launcher started the run, even with one rank.
        roll_call: tells a slow GPU rank from a lost one.

    Example:
        >>> Ranks(torch.device("cpu")).all_gather("done")
        ['done']
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    distributed: bool = False
    roll_call: RollCall | None = None

    def barrier(self) -> None:
        """Holds this rank back for as long as others are at work, unless a collective may itself wait that long."""
        if self.roll_call is not None:
            self.roll_call.wait()

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Adds the tensor up over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def all_reduce_max(self, tensor: Tensor) -> Tensor:
        """Takes each element's maximum over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        """The sum of the ranks' arrays."""
        if self.size == 1:
            return array
        self.barrier()
        tensor = torch.tensor(array, device=self.device)
        return self.all_reduce(tensor).numpy(force=True)

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrites the tensor with the main rank's."""
        if self.size > 1:
            distributed.broadcast(tensor, 0)

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank's value, in the order of the ranks. It is pickled, so it should be small."""
        values = [value] * self.size
        if self.size > 1:
            self.barrier()
            distributed.all_gather_object(values, value)
        return values

    def on_all_ranks(self, work: Callable[[], Result]) -> Result:
        """Each rank does its own work, and if one meets a fault that the user can mend, all raise it."""
        if self.size == 1:
            return work()
        fault = None
        try:
            result = work()
        except (GfnetError, OSError) as error:
            fault = str(error)
        for reported in self.all_gather(fault):
            if reported:
                raise GfnetError(reported)
        return result

    def on_main_rank(self, work: Callable[[], Result]) -> Result:
        """The main rank does the work, and all get its result, or raise its fault."""

        def work_if_main() -> Result | None:
            return work() if self.rank == 0 else None

        results: list[Any] = [self.on_all_ranks(work_if_main)]
        if self.size > 1:
            distributed.broadcast_object_list(results)
        return results[0]

    def seed(self, seed: int) -> None:
        """Seeds the CPU's generator and this device's. Unlike `torch.manual_seed`, it leaves other devices alone."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            backend = torch.get_device_module(self.device)
            select_device = getattr(backend, "device", nullcontext)  # a back end with one device has no such thing
            with select_device(self.device):
                backend.manual_seed(seed)

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        """Whatever is seeded or drawn within this, the caller's generators go on as if nothing had been."""
        state = self.random_state()
        try:
            yield
        finally:
            self.set_random_state(state)

    def random_state(self) -> dict[str, Tensor]:
        """The states of the CPU's generator and of this device's, by device type."""
        state = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            backend = torch.get_device_module(self.device)
            state[self.device.type] = backend.get_rng_state(self.device)
        return state

    def set_random_state(self, state: Mapping[str, Tensor]) -> None:
        """Restores what `random_state` gave. The state of another type of device is ignored."""
        if "cpu" in state:
            torch.set_rng_state(state["cpu"].clone())
        if self.device.type != "cpu" and self.device.type in state:
            backend = torch.get_device_module(self.device)
            backend.set_rng_state(state[self.device.type].clone(), self.device)


ALONE = Ranks(torch.device("cpu"))

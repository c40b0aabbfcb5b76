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
    """Every rank must call the methods that communicate, and in the same order.

    Those that take tensors have a short time limit on GPUs: after work of unequal length, `wait` first. The rest wait.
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
        if self.size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor

    def all_reduce_array(self, array: np.ndarray) -> np.ndarray:
        self.barrier()
        return self.all_reduce(torch.tensor(array, device=self.device)).numpy(force=True) if self.size > 1 else array

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrites the tensor with the first rank's."""
        if self.size > 1:
            distributed.broadcast(tensor, 0)

    def all_gather(self, value: Any) -> list[Any]:
        """Each rank's small value."""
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
        if fault := next(filter(None, self.all_gather(fault)), None):
            raise GfnetError(fault)
        return result

    def on_main_rank(self, work: Callable[[], Result]) -> Result:
        """The first rank does the work, and all get its result."""
        results: list[Any] = [self.on_all_ranks(lambda: work() if self.rank == 0 else None)]
        if self.size > 1:
            distributed.broadcast_object_list(results)
        return results[0]

    def seed(self, seed: int) -> None:
        """Unlike `torch.manual_seed`, this leaves the generators of other devices alone."""
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            backend = torch.get_device_module(self.device)
            with getattr(backend, "device", nullcontext)(self.device):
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
        """Of the CPU's generator and the device's, by their types."""
        state = {"cpu": torch.get_rng_state()}
        if self.device.type != "cpu":
            state[self.device.type] = torch.get_device_module(self.device).get_rng_state(self.device)
        return state

    def set_random_state(self, state: Mapping[str, Tensor]) -> None:
        if "cpu" in state:
            torch.set_rng_state(state["cpu"].clone())
        if self.device.type != "cpu" and self.device.type in state:
            torch.get_device_module(self.device).set_rng_state(state[self.device.type].clone(), self.device)


ALONE = Ranks(torch.device("cpu"))

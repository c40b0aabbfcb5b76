"""Runs gfnet on the simulated GPU. As a module it stands in for the command, alone or under a launcher:

    python -m tests.gpu.driver [--card T4] [--interpret] train reviews.csv --out model
    DS_ACCELERATOR=cuda torchrun --nproc-per-node 2 --module tests.gpu.driver train reviews.csv --out model

The Triton launchers run and their arguments are checked, but the values come from the Numba kernels unless you pass
--interpret, since Triton's interpreter takes seconds for a step.
"""

import os
import sys
from argparse import ArgumentParser
from contextlib import ExitStack, contextmanager
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"

import transformers.modeling_utils  # noqa: F401  (imported outside the simulation, so that it probes no driver)

from gfnet.cli.main import main
from gfnet.encoders import backends
from gfnet.hardware.kernels import triton_fault
from gfnet.launch import ranks_on_this_machine
from gfnet_kernels.gat import op
from gfnet_kernels.swiglu_gru import cuda, wiring
from tests.gpu import simdevice

LAUNCHERS = {op: ("_attend", "_attend_backward"), wiring: ("_cell", "_cell_backward", "_scan", "_scan_backward")}


def _through_numba(launcher, sim):
    is_backward_of_cell = launcher is wiring._cell_backward

    def fill(results, *arguments):
        if is_backward_of_cell:  # Numba's reads the products that Triton's works out again
            candidate, inputs, _, upstream = arguments
            arguments = candidate, inputs, wiring._cell("numba", candidate, inputs)[1:], upstream
        for result, values in zip(results, launcher("numba", *arguments), strict=False):
            result.copy_(values)

    def call(implementation, *arguments):
        results = launcher(implementation, *arguments)
        if implementation == "triton":
            sim.run_kernel(fill, (results, *arguments), {})
        return results

    return call


@contextmanager
def on_gpu(card="H100", count=1, interpret=False):
    """Gives the simulation. What CUDA would refuse raises, and fails here too if gfnet has swallowed it."""
    shared_memory = simdevice.CARDS[card][3] * 1024
    with ExitStack() as stack:
        stack.callback(triton_fault.cache_clear)
        stack.enter_context(mock.patch.object(cuda, "shared_memory", lambda _: shared_memory))
        stack.enter_context(mock.patch.object(backends, "HAS_TRITON", False))  # the interpreter has no bf16 products
        sim = stack.enter_context(simdevice.simulate(card, count, interpret=lambda kernel: interpret))
        for module, names in () if interpret else LAUNCHERS.items():
            for name in names:
                stack.enter_context(mock.patch.object(module, name, _through_numba(getattr(module, name), sim)))
        yield sim
    assert not sim.faults


def operators(sim, name=""):
    """How many operators whose name starts so have run on the device, alone or in a graph."""
    launched = sum(n for (_, kind, what, _), n in sim.events.items() if kind == "op" and what.startswith(name))
    return launched + sum(n for what, n in sim.replayed.items() if what.startswith(name))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--card", default="H100", choices=simdevice.CARDS)
    parser.add_argument("--interpret", action="store_true", help="run the Triton kernels in its interpreter")
    options, command = parser.parse_known_args()
    with on_gpu(options.card, ranks_on_this_machine(), options.interpret) as simulation:
        status = main(command)
    print(f"simulated {options.card}: {operators(simulation):,} operators, no fault", file=sys.stderr)
    sys.exit(status)

"""Starts CPU ranks on loopback, with a time limit."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

PROGRAMS = Path(sys.executable).parent
SECONDS = 500


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def run_together():
    """Runs each (command, variables) at once, and gives each one's status, output and errors."""
    if not (PROGRAMS / "deepspeed").exists():
        pytest.skip("needs DeepSpeed")

    def run(*jobs):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = str(free.getsockname()[1])
        shared = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "MASTER_PORT": port}
        shared |= {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        shared["PYTHONPATH"] = str(Path(__file__).parents[2])  # for the helpers in `tests`
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        with ExitStack() as stack:
            processes = []
            for command, own in jobs:
                words = [str(word).replace("{port}", port) for word in command]
                processes.append(stack.enter_context(subprocess.Popen(words, env=os.environ | shared | own, **options)))
                stack.callback(end_group, processes[-1])
            streams = [process.communicate(timeout=SECONDS) for process in processes]
        return [(process.returncode, *own) for process, own in zip(processes, streams, strict=True)]

    return run


@pytest.fixture(scope="session")
def torchrun(run_together):
    """Runs a script on two ranks, which must succeed, and gives its output."""

    def run(*arguments, **variables):
        options = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", "{port}"]
        [(status, output, errors)] = run_together((["torchrun", *options, *arguments], variables))
        assert status == 0, errors[-6000:]
        return output

    return run


@pytest.fixture(scope="session")
def launch(run_together):
    """Runs a script on some ranks under the real launcher, and gives its errors."""

    def run(ranks, *arguments, fails=False):
        options = ["--num_accelerators", ranks, "--master_addr", "127.0.0.1", "--master_port", "{port}"]
        [(status, _, errors)] = run_together((["deepspeed", *options, "--no_local_rank", *arguments], {}))
        assert bool(status) == fails, errors[-3000:]
        return errors

    return run

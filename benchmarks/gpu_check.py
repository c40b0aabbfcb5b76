"""Runs every GPU parity test and benchmark, offline, within a time limit. A failure stops nothing else.

First the tests run side by side, while the microbenchmarks compile. Then each benchmark is timed alone.
Without a GPU this is a rehearsal: Triton's interpreter runs the tests, and the benchmarks are tiny.
"""

import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
SECONDS = 420
TEST_SHARE = 0.45  # of the time, after which the tests are stopped
KERNELS_SHARE = 0.6  # of the time that is left after the tests, if `tuning` is still to come
TEST_THREADS = 2


def _pytest(file: str | Path, selection: str = "") -> list[str]:
    keywords = f"not numba and ({selection})" if selection else "not numba"
    return [
        "pytest",
        "-q",
        "-rs",
        "--tb=short",
        "--show-capture=no",
        "-p",
        "no:cacheprovider",
        str(file),
        "-k",
        keywords,
    ]


KERNEL_TESTS = ROOT / "tests/kernels"
# Each is a process. Most of their time goes on compiling, so the long files are split.
TESTS = {
    "attention-tests": _pytest(KERNEL_TESTS / "test_graph_attention.py", "not shapes"),
    "attention-shape-tests": _pytest(KERNEL_TESTS / "test_graph_attention.py", "shapes"),
    "gatconv-tests": _pytest(KERNEL_TESTS / "test_gatconv.py"),
    "cell-tests": _pytest(KERNEL_TESTS / "test_swiglu_gru.py", "not scan and not (shapes or precision or torchs)"),
    "cell-shape-tests": _pytest(KERNEL_TESTS / "test_swiglu_gru.py", "not scan and (shapes or precision or torchs)"),
    "scan-tests": _pytest(KERNEL_TESTS / "test_swiglu_gru.py", "scan"),
    "tracing-tests": _pytest(KERNEL_TESTS / "test_tracing.py"),
    "launching-tests": _pytest(KERNEL_TESTS / "test_launching.py"),
    **{
        f"{file.stem.removeprefix('test_').replace('_', '-')}-tests": _pytest(file)
        for file in sorted(KERNEL_TESTS.glob("test_transformer*.py"))
    },
    "encoder-tests": _pytest("tests/test_triton_encoders.py"),
    "replay-tests": _pytest("tests/test_replay.py"),
    "flash-tests": _pytest("tests/test_flash.py"),
    "short-run": ["benchmarks.short_run", "--zero", "3"],
    "short-run-zero-2": ["benchmarks.short_run", "--zero", "2"],
}


class Step:
    """A Python module that runs in a process of its own, and writes to a log.

    It needs no install: the packages come from this checkout, and any that the machine lacks from `build/site`.
    """

    def __init__(self, name: str, arguments: list[str], out: Path, **variables: str) -> None:
        self.name = name
        self.log = out / f"{name}.log"
        self.start = time.monotonic()
        paths = [ROOT, ROOT / "kernels", os.environ.get("PYTHONPATH"), ROOT / "build/site"]
        variables["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
        with self.log.open("w") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=ROOT,
                env={**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **variables},
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                process_group=0,
            )

    def stop(self) -> None:
        """Ends the process, and any that it started."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def finish(self, seconds: float | None) -> bool:
        """Closes the step's standard input, waits for it, and says whether it passed."""
        try:
            self.process.communicate(timeout=seconds)
            outcome = "FAILED" if self.process.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = "RAN OUT OF TIME"
            self.stop()
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        print(f"{self.name}: {outcome} after {time.monotonic() - self.start:.0f} s: {last_line[:150]}", flush=True)
        return outcome == "passed"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check"), help="for logs, results and plots")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="in all; default: %(default)s")
    names = [*TESTS, "kernels", "tuning"]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="these steps share the time")
    options = parser.parse_args()
    end = time.monotonic() + options.seconds
    gpu = torch.cuda.is_available()
    rehearse = [] if gpu else ["--rehearse"]
    out = options.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    print(torch.cuda.get_device_name() if gpu else "There is no GPU, so this is a rehearsal, without time limits.")
    started: list[Step] = []

    def start(name: str, arguments: list[str], **variables: str) -> Step:
        step = Step(name, arguments, out, **variables)
        started.append(step)
        return step

    def limit(share: float) -> float | None:
        return share * (end - time.monotonic()) if gpu else None

    tests = [name for name in options.only if name in TESTS]
    test_seconds = limit(1 if tests == options.only else TEST_SHARE)

    def test(name: str) -> bool:
        return start(name, TESTS[name], OMP_NUM_THREADS=str(TEST_THREADS)).finish(test_seconds)

    pool = ThreadPoolExecutor(len(TESTS) if gpu else torch.get_num_threads())
    try:
        kernels = None
        if "kernels" in options.only:
            kernels = start("kernels", ["benchmarks.kernels", "--wait", "--out", str(out), *rehearse])
        passed = list(pool.map(test, tests))
        if kernels is not None:
            passed.append(kernels.finish(limit(KERNELS_SHARE if "tuning" in options.only else 1)))
        if "tuning" in options.only:
            passed.append(
                start("tuning", ["benchmarks.end_to_end", "tuning", "--out", str(out), *rehearse]).finish(limit(1))
            )
    finally:  # each step has its own process group, which Ctrl-C does not reach
        pool.shutdown(wait=False, cancel_futures=True)
        for step in started:
            if step.process.poll() is None:
                step.stop()
    print(f"{sum(passed)} of {len(passed)} steps passed; see {out}")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()

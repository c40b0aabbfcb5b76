"""Runs every GPU parity test and microbenchmark, offline, in under 8 minutes. A failure stops nothing else.

Without a GPU this is a rehearsal: Triton's interpreter runs the tests, and the benchmarks are tiny.
"""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
SECONDS = 465  # in all
TEST_SECONDS = 170
# Each is a process, and they run together, since most of their time goes on compiling.
TESTS = {
    "attention-tests": ["tests/kernels/test_graph_attention.py", "-k", "not numba"],
    "gatconv-tests": ["tests/kernels/test_gatconv.py", "-k", "not numba"],
    "cell-tests": ["tests/kernels/test_swiglu_gru.py", "-k", "not scan and not numba"],
    "scan-tests": ["tests/kernels/test_swiglu_gru.py", "-k", "scan and not numba"],
    "tracing-tests": ["tests/kernels/test_tracing.py", "-k", "not numba"],
    "flash-tests": ["tests/test_flash.py"],
}
# They run one at a time, and each gets this share of the time that is then left.
BENCHMARKS = {"attention": 0.6, "cell": 0.55, "scan": 1.0}


def run(name: str, arguments: list[str], seconds: float | None, out: Path) -> bool:
    """Needs no install: the packages come from this checkout."""
    paths = os.pathsep.join(filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    start, log = time.monotonic(), out / f"{name}.log"
    with log.open("w") as file:
        try:
            command = [sys.executable, "-m", *arguments]
            done = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=file, timeout=seconds)
            outcome = "FAILED" if done.returncode else "passed"
        except subprocess.TimeoutExpired:
            outcome = "RAN OUT OF TIME"
    last = log.read_text(errors="replace").strip().rpartition("\n")[2]
    print(f"{name}: {outcome} after {time.monotonic() - start:.0f} s: {last[:150]}", flush=True)
    return outcome == "passed"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check"), help="for logs, results and plots")
    out, end, gpu = parser.parse_args().out.absolute(), time.monotonic() + SECONDS, torch.cuda.is_available()
    out.mkdir(parents=True, exist_ok=True)
    print(torch.cuda.get_device_name() if gpu else "There is no GPU, so this is a rehearsal, without time limits.")

    def test(name: str) -> bool:
        arguments = ["pytest", "-q", "-rs", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider", *TESTS[name]]
        return run(name, arguments, TEST_SECONDS if gpu else None, out)

    with ThreadPoolExecutor(len(TESTS) if gpu else torch.get_num_threads()) as pool:
        passed = list(pool.map(test, TESTS))
    for name, share in BENCHMARKS.items():
        arguments = [f"benchmarks.kernels.{name}", "--out", str(out), *["--rehearse"] * (not gpu)]
        passed.append(run(name, arguments, share * (end - time.monotonic()) if gpu else None, out))
    print(f"{sum(passed)} of {len(passed)} steps passed; see {out}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()

"""Runs every GPU parity test and benchmark, offline, in under 8 minutes. A failure stops nothing else.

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
BENCHMARKS = {"attention": 0.35, "tuning": 0.6, "cell": 0.55, "scan": 1.0}
SHORT_RUN = "short-run"  # it runs beside the tests


def run(name: str, arguments: list[str], seconds: float | None, out: Path) -> bool:
    """Needs no install: the packages come from this checkout, and any that the machine lacks from `build/site`."""
    paths = os.pathsep.join(
        filter(None, [str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH"), str(ROOT / "build/site")])
    )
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
    steps = [*TESTS, SHORT_RUN, *BENCHMARKS]
    parser.add_argument(
        "--only", nargs="+", choices=steps, default=steps, help="these steps, which then share the time"
    )
    options, end, gpu = parser.parse_args(), time.monotonic() + SECONDS, torch.cuda.is_available()
    out, shares = options.out.absolute(), {name: share for name, share in BENCHMARKS.items() if name in options.only}
    out.mkdir(parents=True, exist_ok=True)
    print(torch.cuda.get_device_name() if gpu else "There is no GPU, so this is a rehearsal, without time limits.")

    def test(name: str) -> bool:
        pytest = ["pytest", "-q", "-rs", "--tb=short", "--show-capture=no", "-p", "no:cacheprovider"]
        arguments = [*pytest, *TESTS[name]] if name in TESTS else ["benchmarks.short_run"]
        return run(name, arguments, TEST_SECONDS if gpu else None, out)

    with ThreadPoolExecutor(len(TESTS) + 1 if gpu else torch.get_num_threads()) as pool:
        passed = list(pool.map(test, [name for name in options.only if name not in BENCHMARKS]))
    for name, share in shares.items():
        module = (
            ["benchmarks.end_to_end", name] if name == "tuning" else [f"benchmarks.kernels.{name}", "--out", str(out)]
        )
        seconds = (1 if name == list(shares)[-1] else share) * (end - time.monotonic())
        passed.append(run(name, [*module, *["--rehearse"] * (not gpu)], seconds if gpu else None, out))
    print(f"{sum(passed)} of {len(passed)} steps passed; see {out}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()

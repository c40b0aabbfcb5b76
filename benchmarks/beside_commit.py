"""`gfnet train` with its defaults and cached vectors, beside an earlier commit's: seconds, and test accuracy.

The two take turns, each in a process of its own. A first, short run of each is not counted.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import parser_for, print_machine, print_row, print_table, seconds_of

ROOT = Path(__file__).parent.parent


def gfnet(checkout: Path, *arguments: object) -> str:
    """Runs a command with that checkout's code, and gives its output."""
    paths = os.pathsep.join([str(checkout), str(checkout / "kernels")])
    command = [sys.executable, "-m", "gfnet", *map(str, arguments), "-q"]
    return subprocess.check_output(command, cwd=checkout, env=os.environ | {"PYTHONPATH": paths}, text=True)


def extract(commit: str, folder: Path) -> None:
    """Puts that commit's files into the folder."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)


def warm_up(checkout: Path, corpus: Path) -> None:
    """Fills the vector cache, and compiles the Numba kernels."""
    with tempfile.TemporaryDirectory() as model:
        gfnet(checkout, "train", corpus / "train.jsonl.gz", "--out", model, "--epochs", 1)


def measure(checkout: Path, corpus: Path, seed: int) -> tuple[float, float]:
    """The seconds from file to saved model, and the test accuracy in percent."""
    with tempfile.TemporaryDirectory() as model:
        seconds = seconds_of(
            lambda: gfnet(checkout, "train", corpus / "train.jsonl.gz", "--out", model, "--seed", seed)
        )
        scores = json.loads(gfnet(checkout, "evaluate", model, corpus / "test.jsonl.gz", "--json"))
    return seconds, 100 * scores["accuracy"]


def compare(checkouts: dict[str, Path], corpus: Path, seeds: int) -> None:
    """Prints a row for each run, and then each checkout's means."""
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in checkouts}
    for seed in range(seeds):
        for name, checkout in checkouts.items():
            seconds, accuracy = measure(checkout, corpus, seed)
            results[name].append((seconds, accuracy))
            print_row(corpus.name, name, seed, f"{seconds:.1f}", f"{accuracy:.2f}")
    for name, runs in results.items():
        seconds, accuracy = map(statistics.mean, zip(*runs, strict=True))
        print_row(corpus.name, name, "mean", f"{seconds:.1f}", f"{accuracy:.2f}")


def main() -> None:
    parser = parser_for(__doc__, "mr", "r52")
    parser.add_argument("--commit", default="e7ea437", help="default: %(default)s, the release")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_machine("transformers", "numba")
    print_table("corpus", "code", "seed", "seconds", "accuracy")
    with tempfile.TemporaryDirectory() as earlier:
        extract(arguments.commit, Path(earlier))
        checkouts = {arguments.commit: Path(earlier), "this checkout": ROOT}
        for name in arguments.corpora:
            corpus = arguments.data.absolute() / name
            for checkout in checkouts.values():
                warm_up(checkout, corpus)
            compare(checkouts, corpus, arguments.seeds)


if __name__ == "__main__":
    main()

"""Runs the experiments that have no result yet, and writes the tables of `docs/benchmarks.md` from the results.

Each result is saved as it comes, so a stopped command goes on where it was. Several may run at once on other names.
"""

import sys
from argparse import ArgumentParser
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.accuracy.experiments import experiments
from benchmarks.accuracy.results import RESULTS, ROOT, add_result, describe_run, read_results
from benchmarks.accuracy.tables import with_tables


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of experiments' names, such as 'few/mr-*'")
    parser.add_argument("--data", type=Path, help="holds NAME/{train,test}.jsonl.gz; without it, nothing is run")
    parser.add_argument("--again", action="store_true", help="also run those that have a result")
    parser.add_argument("--setfit-python", default=sys.executable, help="an interpreter that has setfit")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()

    runs = experiments(options) if options.data else {}
    names = [name for pattern in options.patterns for name in runs if fnmatch(name, pattern)]
    for name in dict.fromkeys(names):
        if options.again or name not in read_results(options.results):
            print(f"running {name}", flush=True)
            add_result(options.results, name, {"run": describe_run(), "figures": runs[name]()})

    page = ROOT / "docs" / "benchmarks.md"
    page.write_text(with_tables(page.read_text(encoding="utf-8"), read_results(options.results)), encoding="utf-8")


if __name__ == "__main__":
    main()

"""Times every command and Python method beside its peer, and prints Markdown tables."""

import os
import warnings
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

SECTIONS = ("graph", "inference", "commands", "tuning", "whole_graph", "epoch", "fast")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--data", type=Path, help="holds NAME/train.jsonl.gz; without it, `tuning` generates its own")
    parser.add_argument("--model", type=Path, help="a `fast` model, for `inference` and `commands`")
    parser.add_argument("--onnx-python", help="a Python that has sentence-transformers[onnx]")
    parser.add_argument("--encoders", help="for `tuning`, comma-separated; default: `full`'s, random without --data")
    parser.add_argument("--out", type=Path, help="a folder, in which `tuning` writes tuning.json")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rehearse", action="store_true", help="`tuning` with a tiny encoder")
    arguments = parser.parse_args()
    sections = arguments.sections or SECTIONS
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if (set(sections) != {"tuning"} and not arguments.data) or (
        {"inference", "commands"} & {*sections} and not arguments.model
    ):
        parser.error("these sections need --data, and --model too for `inference` and `commands`")
    # Huge pages, which the command line turns on for itself, go to the peers as well.
    os.environ.update(THP_MEM_ALLOC_ENABLE="1", TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1")
    warnings.simplefilter("ignore")
    import_module("benchmarks.timing").print_machine("transformers", "numba")
    for name in sections:
        section = import_module(f"benchmarks.end_to_end.{name}")
        print(f"\n## {name}\n\n{section.__doc__}")
        section.run(arguments)


if __name__ == "__main__":
    main()

"""A benchmark's options, and its table, plot and result file."""

import json
import platform
import re
import statistics
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.kernels.measure import DEVICE, limits

OURS = "gfnet"
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
PACKAGES = {"torch", "triton", "numba", "torch-geometric", "torch-scatter", "torch-sparse", "nvidia-cudnn-frontend"}


class Case(NamedTuple):
    group: str  # the cases of a group share a geometric mean
    name: str
    floor_ms: float
    results: dict[str, dict[str, Any]]

    def ratio(self, peer: str, measure: str = "total_ms") -> float | None:
        ours, theirs = (self.results.get(name, {}).get(measure) for name in (OURS, peer))
        return theirs / ours if ours and theirs else None


def parser_for(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    parser.add_argument("--dtype", choices=DTYPES, default="bf16" if DEVICE.type == "cuda" else "fp32")
    parser.add_argument("--rehearse", action="store_true", help="tiny cases, on Triton even without a GPU")
    return parser


def _device() -> str:
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_name()
    facts = torch.cpu.get_capabilities()
    name = facts.get("cpu_name") or platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def _print_rows(case: Case) -> None:
    for name, result in case.results.items():
        if "failed" in result:
            print(f"| {case.name} | {name} | not run: {result['failed']} |")
            continue
        figures = (
            f"{result[key]:,.{digits}f}" for key, digits in (("forward_ms", 2), ("backward_ms", 2), ("peak_mb", 1))
        )
        shares = f"{case.floor_ms / result['total_ms']:.0%}", f"{case.ratio(name) or float('nan'):.2f}"
        print("|", " | ".join([case.name, name, *figures, *shares]), "|", flush=True)


def _means(cases: list[Case]) -> dict[str, dict[str, Any]]:
    ratios = defaultdict(list)
    for case in cases:
        for peer in case.results:
            if peer != OURS and case.ratio(peer):
                ratios[f"{case.group}: {peer}"].append((case.ratio(peer), case.ratio(peer, "peak_mb") or 1))
    means = {}
    for key, pairs in ratios.items():
        times, memories = zip(*pairs, strict=True)
        means[key] = {"time": statistics.geometric_mean(times), "least": min(times), "cases": len(times)}
        means[key]["memory"] = statistics.geometric_mean(memories)
    return means


def _plot(cases: list[Case], title: str, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter

    figure = Figure(figsize=(10, 1.9 + 0.27 * len(cases)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    peers = dict.fromkeys(peer for case in cases for peer in case.results if peer != OURS and case.ratio(peer))
    for panel, measure, label in zip(panels, ("total_ms", "peak_mb"), ("time", "peak memory"), strict=True):
        panel.axvline(1, color="black", linewidth=1)
        for peer, marker in zip(peers, "osD^vP<>", strict=False):
            panel.plot([case.ratio(peer, measure) for case in cases], range(len(cases)), marker, label=peer)
        panel.set(xscale="log", xlabel=f"the peer's {label} over gfnet's", axisbelow=True)
        panel.set_xlim(min(0.48, panel.get_xlim()[0]), max(2.1, panel.get_xlim()[1]))
        panel.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.grid(color="0.9")
    panels[0].set_yticks(range(len(cases)), [case.name for case in cases])
    panels[0].set_ylim(len(cases) - 0.5, -0.5)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=90)


def report(benchmark: str, arguments: Namespace, cases: Iterable[Case]) -> None:
    """Saves after each case, so that a run which is cut short keeps its results. Exits with 1 if gfnet failed."""
    installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
    header = {"benchmark": benchmark, "device": _device(), "dtype": arguments.dtype, "rehearsal": arguments.rehearse}
    header |= {"versions": {name: installed[name] for name in sorted(PACKAGES & installed.keys())}}
    header |= limits(DTYPES[arguments.dtype])
    stem = re.sub(r"\W+", "-", f"{benchmark} {header['device'].split(',')[0]} {arguments.dtype}").lower()
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(
        header, "\n\n| case | contender | forward, ms | backward, ms | peak, MB | floor over time | time over gfnet's |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    done = []
    for case in cases:
        done.append(case)
        _print_rows(case)
        text = json.dumps(header | {"means": _means(done), "cases": [each._asdict() for each in done]})
        rounded = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.4g}"))
        (arguments.out / f"{stem}.json").write_text(json.dumps(rounded, indent=1) + "\n")
    print("\n| geometric mean | cases | time over gfnet's | least | memory over gfnet's |\n|---|--:|--:|--:|--:|")
    for key, mean in _means(done).items():
        print(f"| {key} | {mean['cases']} | {mean['time']:.2f} | {mean['least']:.2f} | {mean['memory']:.1f} |")
    title = f"{benchmark}, forward and backward: {header['device']}, {arguments.dtype}"
    _plot(done, title, arguments.out / f"{stem}.png")
    if any("failed" in case.results[OURS] for case in done):
        sys.exit(1)

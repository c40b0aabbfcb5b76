"""A benchmark's table, plot and result file."""

import json
import platform
import re
import statistics
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.kernels.measure import DEVICE, OURS, limits

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
PACKAGES = {"torch", "triton", "numba", "torch-geometric", "torch-scatter", "torch-sparse", "nvidia-cudnn-frontend"}


class Row(NamedTuple):
    """The results of one case, by contender."""

    group: str
    name: str
    floor_ms: float
    results: dict[str, dict[str, Any]]

    def ratio(self, peer: str, measure: str = "total_ms") -> float | None:
        """The peer's figure over gfnet's, if both ran."""
        ours = self.results.get(OURS, {}).get(measure)
        theirs = self.results.get(peer, {}).get(measure)
        return theirs / ours if ours and theirs else None


def _device() -> str:
    if DEVICE.type == "cuda":
        return torch.cuda.get_device_name()
    facts = torch.cpu.get_capabilities()
    name = facts.get("cpu_name") or platform.machine()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def _print_rows(case: Row) -> None:
    for name, result in case.results.items():
        if "failed" in result:
            print(f"| {case.name} | {name} | not run: {result['failed']} |")
            continue
        cells = [
            case.name,
            name,
            f"{result['forward_ms']:,.3f}",
            f"{result['backward_ms']:,.3f}",
            f"{result['peak_mb']:,.1f}",
            f"{case.floor_ms / result['total_ms']:.0%}",
            f"{case.ratio(name) or float('nan'):.2f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def _means(cases: list[Row]) -> dict[str, dict[str, Any]]:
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


def _plot(cases: list[Row], title: str, path: Path) -> None:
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


class Report:
    """Prints and saves a benchmark's results case by case, so that a run which is cut short keeps them."""

    def __init__(self, benchmark: str, dtype: str, rehearsal: bool, folder: Path) -> None:
        installed = {each.name.lower().replace("_", "-"): each.version for each in distributions()}
        device = _device()
        self.header = {
            "benchmark": benchmark,
            "device": device,
            "dtype": dtype,
            "rehearsal": rehearsal,
            "versions": {name: installed[name] for name in sorted(PACKAGES & installed.keys())},
            **limits(DTYPES[dtype]),
        }
        self.title = f"{benchmark}, forward and backward: {device}, {dtype}"
        self.stem = folder / re.sub(r"\W+", "-", f"{benchmark} {device.split(',')[0]} {dtype}").lower()
        self.rows: list[Row] = []
        folder.mkdir(parents=True, exist_ok=True)
        print(f"\n{self.header}\n")
        print("| case | contender | forward, ms | backward, ms | peak, MB | floor over time | time over gfnet's |")
        print("|---|---|--:|--:|--:|--:|--:|")

    def add(self, row: Row) -> None:
        self.rows.append(row)
        _print_rows(row)
        text = json.dumps(self.header | {"means": _means(self.rows), "cases": [each._asdict() for each in self.rows]})
        rounded = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.4g}"))
        self.stem.with_suffix(".json").write_text(json.dumps(rounded, indent=1) + "\n")

    def finish(self) -> None:
        """Prints the means, and draws the plot."""
        print("\n| geometric mean | cases | time over gfnet's | least | memory over gfnet's |\n|---|--:|--:|--:|--:|")
        means = _means(self.rows)
        for key, mean in means.items():
            print(f"| {key} | {mean['cases']} | {mean['time']:.2f} | {mean['least']:.2f} | {mean['memory']:.1f} |")
        if means:
            _plot(self.rows, self.title, self.stem.with_suffix(".png"))

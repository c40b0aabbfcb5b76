"""The report's figures, as SVG. Their text stays text, so the browser's fonts draw any script."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from typing import Any

import matplotlib
import networkx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.stats import gaussian_kde

from gfnet.text import printable

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31")
GREY = "#c4c4c4"
STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "gfnet", "text.parse_math": False, "font.size": 9}
STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _figure(width: float, height: float, columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(1, columns, squeeze=False)[0]


def _short(name: str) -> str:
    return printable(name if len(name) <= 24 else name[:23] + "…")


def _legend(figure: Figure, colours: Mapping[str, str]) -> None:
    dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours.values()]
    legend = figure.legend(dots, ["x" * len(_short(name)) for name in colours], loc="outside lower center", ncols=4)
    for text, name in zip(legend.get_texts(), colours, strict=True):  # given at once, "_a" would be left out
        text.set_text(_short(name))


def calibration(bins: Sequence[tuple[float, float, int]]) -> str:
    """Each bin is its mean probability, its share that is right, and its size."""
    figure, (curve, sizes) = _figure(9, 3, 2)
    said, right, counts = np.array(bins).T
    curve.plot([0, 1], [0, 1], color=GREY, linestyle="--")
    curve.plot(said, right, "o-", color=COLOURS[0])
    curve.set(xlabel="probability given", ylabel="share that is right")
    sizes.bar(np.minimum(said * 10 // 1, 9) / 10 + 0.05, counts, 0.09, color=COLOURS[0])
    sizes.set(xlabel="probability given", ylabel="answers", xlim=(0, 1))
    sizes.yaxis.set_major_locator(MaxNLocator(integer=True))
    return _svg(figure)


def learning_curves(curves: Mapping[str, list[dict[str, float]]]) -> str:
    keys = [
        key
        for key in ("training_loss", "held_out_loss", "held_out_accuracy")
        if any(key in c[0] for c in curves.values())
    ]
    figure, panels = _figure(9, 2.9, len(keys))
    colours = dict(zip(curves, COLOURS, strict=False))
    for panel, key in zip(panels, keys, strict=True):
        for name, epochs in curves.items():
            if key in epochs[0]:
                panel.plot([own["epoch"] for own in epochs], [own[key] for own in epochs], ".-", color=colours[name])
        panel.set(xlabel="epoch", title=key.replace("held_out", "held-out").replace("_", " "))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure, colours)
    return _svg(figure)


def maps(points: Mapping[str, np.ndarray], groups: Sequence[str], colours: Mapping[str, str]) -> str:
    """A panel for each set of [rows, 2]. A row whose group has no colour is grey, and lies beneath."""
    figure, panels = _figure(9, 3.7, len(points))
    for panel, (title, own) in zip(panels, points.items(), strict=True):
        order = np.argsort([group in colours for group in groups], kind="stable")
        panel.scatter(*own[order].T, s=9, c=[colours.get(groups[row], GREY) for row in order], linewidths=0)
        panel.set_title(title)
        panel.set_axis_off()
    _legend(figure, {**colours, **({"all other classes": GREY} if set(groups) - set(colours) else {})})
    return _svg(figure)


def densities(weights: Mapping[str, np.ndarray]) -> str:
    figure, panels = _figure(9, 2.6, len(weights))
    for panel, colour, (title, own) in zip(panels, COLOURS, weights.items(), strict=False):
        panel.hist(own, 40, density=True, color=colour, alpha=0.35)
        if own.std() > 1e-6:
            grid = np.linspace(own.min(), own.max(), 200)
            panel.plot(grid, gaussian_kde(own.astype(float))(grid), color=colour)
        panel.set(title=title, xlabel="weight in the readout", ylabel="density")
    return _svg(figure)


def _part_labels(places: Mapping[str, np.ndarray]) -> None:
    """Lifts each label clear of those below it. The layout spans about 2 × 2."""
    rising = sorted(places, key=lambda word: places[word][1])
    for lower, upper in combinations(rising, 2):
        across, above = np.abs(places[upper] - places[lower])
        if across < 0.012 * (len(_short(lower)) + len(_short(upper)) + 2) and above < 0.09:
            places[upper][1] = places[lower][1] + 0.09


def keyword_graph(links: Sequence[tuple[int, str, float]], groups: Sequence[str], colours: Mapping[str, str]) -> str:
    """Each link is a document's row, a keyword and a weight."""
    figure, [panel] = _figure(9, 6)
    graph: Any = networkx.Graph([link[:2] for link in links])
    spread = dict(networkx.all_pairs_shortest_path_length(graph))
    far = 1 + max(max(own.values()) for own in spread.values())
    places = networkx.kamada_kawai_layout(graph, {a: {b: own.get(b, far) for b in graph} for a, own in spread.items()})
    _part_labels({node: place for node, place in places.items() if isinstance(node, str)})
    for row, keyword, weight in links:
        panel.plot(*np.transpose([places[row], places[keyword]]), color=GREY, linewidth=0.4 + 3 * weight, zorder=1)
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": GREY}
    for node, place in places.items():
        if isinstance(node, str):
            panel.text(*place, _short(node), ha="center", va="center", bbox=box, zorder=3)
        else:
            panel.scatter(*place, s=45, color=colours[groups[node]], zorder=2)
    panel.set_axis_off()
    _legend(figure, {name: colour for name, colour in colours.items() if name in {groups[link[0]] for link in links}})
    return _svg(figure)
